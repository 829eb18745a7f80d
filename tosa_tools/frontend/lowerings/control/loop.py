"""Lowers Loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import GraphProto

from tosa_tools.frontend import protos
from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.containers import Item, only_tensors
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.control.branching import scalar_condition, select_all
from tosa_tools.frontend.lowerings.control.repetition import (
    MAX_ITERATIONS,
    Repetition,
    passed_through,
)
from tosa_tools.frontend.node import LONGEST_UNROLLED, Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.annotations import Annotation

_TRUE = t.constant(True)


@dataclass(frozen=True)
class Body:
    """Holds a Loop's body with its initial states (`start`) and maximum trip count (`limit`).

    State 0 is the condition, so state i is the body's input i + 1 and its output i.
    """

    node: Node
    graph: GraphProto
    start: list[Item]
    limit: Tensor | None

    def lower(self, number: Tensor, states: Sequence[Item], outputs: Sequence[int]) -> list[Item]:
        """Lower iteration `number`, and return the body outputs that `outputs` indexes.

        An iteration runs only while the condition holds, so the body's condition input is always
        true.
        """
        ranks = [len(about.type.tensor_type.shape.dim) for about in self.graph.input[:2]]
        inputs = [number.with_rank(ranks[0]), _TRUE.with_rank(ranks[1]), *states[1:]]
        results = self.node.lower_graph(self.graph, inputs, outputs)
        return [scalar_condition(x) if i == 0 else x for i, x in zip(outputs, results, strict=True)]

    def keep_going(self, number: Tensor, states: Sequence[Item]) -> Tensor:
        """Return a bool tensor that says whether iteration `number` runs."""
        condition = scalar_condition(states[0])
        return condition if self.limit is None else condition & (number < self.limit)

    def static_trip_count(self) -> int | None:
        """Return the trip count if it follows from constants, or else None.

        Only the states that decide it are computed.
        """
        if self.limit is not None and self.limit.data is None:
            return None
        most = None if self.limit is None else max(0, self.limit.item("the trip count"))
        deciding, reads_number = self._deciding_states()
        states = list(self.start)
        for number in range(MAX_ITERATIONS + 1):
            condition = scalar_condition(states[0]).data
            if number == most or (condition is not None and not condition):
                return number
            if condition is None:
                return None
            if number and deciding == [0] and not reads_number:
                require(most is not None, "it never ends")
                return most
            results = self.lower(t.constant(number, np.int64), states, deciding)
            for index, result in zip(deciding, results, strict=True):
                states[index] = result
        return None

    def _deciding_states(self) -> tuple[list[int], bool]:
        """Return the states that the condition depends on, and whether it reads the counter."""
        deciding = [0]
        while True:
            names = [self.graph.output[index].name for index in deciding]
            _, readers = protos.live_nodes(self.graph.node, names)
            read = [i for i, about in enumerate(self.graph.input[1:]) if about.name in readers]
            if set(read) <= set(deciding):
                return deciding, self.graph.input[0].name in readers
            deciding = sorted({*deciding, *read})

    def unknown_trip_count_error(self, consequence: str) -> Unsupported:
        """Return the error for a trip count that is not known at conversion.

        If the maximum trip count or the initial condition is computed at run time, raise
        NotConstant instead, since the user may be able to make it a constant.
        """
        if self.limit is not None:
            self.limit.known(f"{consequence}, so the trip count")
        scalar_condition(self.start[0]).known(f"{consequence}, so the first condition")
        return Unsupported(
            f"{consequence}, but it ends at run time or after {MAX_ITERATIONS} iterations"
        )


@lowering(
    "Loop",
    containers=True,
    note=f"Unrolled up to {LONGEST_UNROLLED} iterations, by default. If the trip count is not "
    "known, it can have no scan output, and its states must keep their shapes. "
    "As in onnxruntime, the body's condition counts even if the node is given none.",
)
@t.annotated(Annotation.RECURRENT)
def loop(
    node: Node,
    trip_count: Item | None = None,
    condition: Item | None = None,
    *states: Item,
    body: GraphProto,
) -> list[Item | None]:
    start = [_TRUE if condition is None else scalar_condition(condition), *states]
    require(len(body.input) == len(start) + 1, f"its body must take {len(start) + 1} inputs")
    fits = len(body.output) > max(len(states), node.output_count - 1)
    require(fits, "its body gives too few outputs")
    limit = None if trip_count is None else only_tensors([trip_count], "M")[0].reshape()
    require(limit is None or limit.dtype == np.int64, "the trip count must be int64")
    parts = Body(node, body, start, limit)
    collected = [index for index in range(len(start), len(body.output)) if node.wants(index - 1)]
    outputs = [*range(len(start)), *collected]
    unchanging = passed_through(body, slice(1, None), slice(len(start)))
    iteration = partial(parts.lower, outputs=outputs)
    if (count := t.dry_run(parts.static_trip_count)) is not None:
        results = Repetition(node, iteration, start, unchanging | {0}).times(count)
    elif collected:
        raise parts.unknown_trip_count_error("the trip count gives the shape of its scan outputs")
    elif node.options.target.has_control_flow:
        results = Repetition(node, iteration, start, unchanging).looped(parts.keep_going, limit)
    else:
        results = [*_unroll_to_limit(parts)]
    by_output = dict(zip(outputs, results, strict=True))
    return [by_output.get(index + 1) for index in range(node.output_count)]


def _unroll_to_limit(body: Body) -> list[Tensor]:
    """Unroll up to the maximum trip count, and freeze the states once the condition is false."""
    if body.limit is None or body.limit.data is None or body.limit.data > LONGEST_UNROLLED:
        raise body.unknown_trip_count_error(
            f"target '{body.node.options.target.name}' has no WHILE_LOOP"
        )
    what = "the state of a loop that ends at run time"
    states = only_tensors(body.start, what)
    for number in range(body.limit.item("the trip count")):
        iteration = partial(body.lower, t.constant(number, np.int64), states, range(len(states)))
        following = only_tensors(t.speculate(states[0], iteration), what)
        states = select_all(states[0], following, states, "a loop's state before and after a step")
    return states
