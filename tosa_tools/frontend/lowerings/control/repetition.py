"""Repeats the body of a Loop or Scan, either unrolled or as a WHILE_LOOP."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.containers import Item, only_tensors
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.budget import turns

MAX_ITERATIONS = 1 << 14

# Takes the iteration number and the states. Returns the next states, then the scan outputs.
Iteration = Callable[[Tensor, Sequence[Item]], Sequence[Item]]


def passed_through(body: GraphProto, inputs: slice, outputs: slice) -> frozenset[int]:
    """Return the indices of the states that the body passes on unchanged.

    That is how tf2onnx carries weights through a loop.
    """
    same = {about.name: about.name for about in body.input}
    for node in body.node:
        if node.op_type == "Identity" and not node.domain and node.input[0] in same:
            same[node.output[0]] = same[node.input[0]]
    pairs = enumerate(zip(body.input[inputs], body.output[outputs], strict=False))
    return frozenset(i for i, (before, after) in pairs if same.get(after.name) == before.name)


@dataclass(frozen=True)
class Repetition:
    """Repeats a body from the initial states `start`.

    `unchanging` indexes the states that a WHILE_LOOP need not carry.
    """

    node: Node
    iteration: Iteration
    start: Sequence[Item]
    unchanging: frozenset[int]

    def times(self, count: int) -> list[Item]:
        """Repeat the body `count` times.

        Return the final states, and then each scan output stacked along a new first axis.
        """
        if not count:
            empty = (t.full((0, *x.shape), 0, x.dtype) for x in self._elements())
            return [*self.start, *empty]
        if count > 1 and self.node.options.prefers_loop(count):
            if count > MAX_ITERATIONS:
                return self._counted(count)
            # What a WHILE_LOOP cannot hold, such as a growing tensor, may still unroll.
            if (results := self.node.attempt(lambda: self._counted(count))) is not None:
                return results
            self.node.warn("it cannot be a WHILE_LOOP, so it is unrolled")
        return self._unrolled(count)

    def _elements(self) -> list[Tensor]:
        """Return tensors with the types and shapes of one iteration's scan outputs."""
        first = t.dry_run(lambda: self.iteration(t.constant(0, np.int64), self.start))
        return only_tensors(first[len(self.start) :], "a scan output")

    def _unrolled(self, count: int) -> list[Item]:
        if count > MAX_ITERATIONS:
            raise Unsupported(
                f"{count} iterations are too many to unroll; the most is {MAX_ITERATIONS}"
            )
        states, rows = self.start, []
        for number in turns(range(count)):
            results = self.iteration(t.constant(number, np.int64), states)
            states = results[: len(states)]
            rows.append(only_tensors(results[len(states) :], "a scan output"))
        return [*states, *map(_stacked, zip(*rows, strict=True))]

    def _counted(self, count: int) -> list[Item]:
        t.check_size((count,))
        limit = t.constant(count, np.int64)
        return self.looped(lambda number, _: number < count, limit, self._elements())

    def looped(
        self,
        keep_going: Callable[[Tensor, Sequence[Item]], Tensor],
        limit: Tensor | None,
        elements: Sequence[Tensor] = (),
    ) -> list[Item]:
        """Emit a WHILE_LOOP, and return the final states and then the scan outputs.

        `elements` gives the types and shapes of one iteration's scan outputs. If there are any, the
        loop must run exactly `limit` iterations.
        """
        count = limit.item("the trip count") if limit is not None and elements else 0
        moving = [index for index in range(len(self.start)) if index not in self.unchanging]

        def pack(states: Sequence[Item]) -> list[Tensor]:
            return only_tensors([states[index] for index in moving], "a WHILE_LOOP's state")

        def unpack(carried: Sequence[Tensor]) -> list[Item]:
            current = dict(zip(moving, carried, strict=False))
            return [current.get(index, x) for index, x in enumerate(self.start)]

        def step(number: Tensor, *carried: Tensor) -> list[Tensor]:
            results = self.iteration(number, unpack(carried))
            new = only_tensors(results[len(self.start) :], "a scan output")
            if [x.shape for x in new] != [x.shape for x in elements]:
                raise Unsupported("the shape of a scan output changes between iterations")
            filled = (
                t.scatter_rows(rows, number.reshape(1, 1), x.reshape(1, 1, -1))
                for rows, x in zip(carried[len(moving) :], new, strict=True)
            )
            return [number + 1, *pack(results), *filled]

        blank = (t.full((1, 1, x.size), 0, x.dtype) for x in elements)
        start = [*pack(self.start), *(t.tile_at_run_time(row, (1, count, 1)) for row in blank)]
        _, *last = t.while_loop(
            lambda number, *carried: keep_going(number, unpack(carried)),
            step,
            [t.constant(0, np.int64), *start],
            limit,
        )
        collected = zip(last[len(moving) :], elements, strict=True)
        return [*unpack(last), *(rows.reshape(count, *x.shape) for rows, x in collected)]


def _stacked(column: Sequence[Tensor]) -> Tensor:
    shape = column[0].shape
    require(all(x.shape == shape for x in column), "a scan output changes its shape")
    # Joined along an axis that they have, the elements need no RESHAPE each.
    return t.concat(column, 0).reshape(len(column), *shape) if shape else t.stack(column, 0)
