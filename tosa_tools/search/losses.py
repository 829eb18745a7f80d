"""Finds by measuring where a file loses its accuracy.

The float graph takes the file's own tensors up to some layer, and computes the rest exactly.
A bisection finds the layer from which on the outputs have half of the file's noise.
"""

from bisect import bisect_left
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from tosa_tools.ir.graph import Graph, Value
from tosa_tools.metrics.goal import Goal
from tosa_tools.pipeline.accuracy import Accuracy
from tosa_tools.pipeline.evaluate import Reference, evaluate_run
from tosa_tools.pipeline.tracing import Tracer
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError

HALF_DB = 3.0


@dataclass(frozen=True)
class Loss:
    value: Value  # Of the float graph: an input, or the result of a layer.
    inner: frozenset[Value]  # All that the layer reads and computes.
    before: Accuracy  # With all before it in integers.
    after: Accuracy


def find_loss(
    graph: Graph, file: Graph, reference: Reference, outputs: Collection[str]
) -> Loss | None:
    """Return None if no layer accounts for it, as when only the outputs' own rounding does."""
    floats, lowered, goal = Tracer(graph), Tracer(file), Goal(reference.goal.min_snr)
    order = {op.output: index for index, op in enumerate(graph.main.operators)}
    inputs = {v.name: v for v in graph.main.inputs if v.name in lowered.finest}
    shared = [x for name, x in floats.finest.items() if name in lowered.finest and x.value in order]
    values = inputs | {x.tensor: x.value for x in sorted(shared, key=lambda x: order[x.value])}
    names = [*values]

    @cache
    def with_first(count: int) -> Accuracy:
        def run(given: Mapping[str, Array]) -> dict[str, Array]:
            got = lowered.run(given, {})[1]
            forced = {name: got[name] for name in names[:count] if name in got}
            rounded = {n: forced[n].reshape(given[n].shape) for n in inputs.keys() & forced.keys()}
            return floats.run({**given, **rounded}, forced)[0]

        return evaluate_run(reference, run, lambda done, total: None)

    def margin(count: int) -> float:
        return with_first(count).as_seen().margin(goal, outputs)

    try:
        with np.errstate(all="ignore"):
            enough = margin(len(names)) + HALF_DB
            count = bisect_left(range(len(names)), True, 1, key=lambda n: margin(n) <= enough)
            if not names or enough == np.inf:
                return None
            value, before, after = (
                values[names[count - 1]],
                with_first(count - 1),
                with_first(count),
            )
    except ExecutionError:  # Rounding has put a value outside a function's domain.
        return None
    return Loss(value, _layer_of(value, set(values.values())), before, after)


def _layer_of(result: Value, ends: set[Value]) -> frozenset[Value]:
    found, waiting = {result}, [result]
    for value in waiting:
        fresh = [v for v in (value.producer.inputs if value.producer else ()) if v not in found]
        found.update(fresh)
        waiting += (v for v in fresh if v not in ends)
    return frozenset(found)
