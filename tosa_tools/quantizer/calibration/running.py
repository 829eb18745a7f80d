"""Runs a graph over the calibration samples."""

from collections.abc import Container, Iterator, Mapping
from itertools import count

import numpy as np

from tosa_tools.data.samples import Progress, Samples
from tosa_tools.executor.plan import Watch
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Graph
from tosa_tools.runtime.ports import Signature
from tosa_tools.runtime.states import Run, StateFeedback
from tosa_tools.runtime.stored import coerce_inputs
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import UsageError


def run_samples(run: Run, float_graph: Graph, samples: Samples) -> Iterator[dict[str, Array]]:
    """Yield each sample's outputs. A state that a sample lacks is fed back, from zeros."""
    signature = Signature.of(float_graph)
    feedback = StateFeedback.from_zeros(run, signature.states, signature.expected)
    for sample in samples:
        feedback.restart(sample.arrays)
        yield feedback.run(sample.arrays)


class FloatRunner:
    """Runs a working graph on real values, and can show `watch` its inputs and results."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._program, self._signature = graph, Program(graph), Signature.of(graph)

    def __call__(self, inputs: Mapping[str, Array], watch: Watch | None = None) -> dict[str, Array]:
        graph = self._graph
        arrays = list(coerce_inputs(graph, self._signature.encode(inputs)).values())
        if watch:
            for value, array in zip(graph.main.inputs, arrays, strict=True):
                watch(value, array)
        results = self._program.execute(arrays, watch=watch)
        names = (name for name, _ in graph.named_outputs())
        return self._signature.decode(dict(zip(names, results, strict=True)))


def observe(
    graph: Graph, samples: Samples, watch: Watch, progress: Progress, held_out: Container[int] = ()
) -> None:
    """Run a working graph on the samples, and show `watch` its inputs and results.

    The samples at the `held_out` indices are not shown. They only carry the states on.
    """
    watches = (None if index in held_out else watch for index in count())
    observe_each(graph, samples, watches, progress)


def observe_each(
    graph: Graph, samples: Samples, watches: Iterator[Watch | None], progress: Progress
) -> None:
    """Show each sample to the next of the `watches`."""
    runner, has_states = FloatRunner(graph), bool(graph.record and graph.record.states)

    def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
        watch = next(watches)
        return runner(inputs, watch) if watch or has_states else {}

    for index, outputs in enumerate(run_samples(run, graph, samples)):
        require_finite(outputs, index)
        progress(index + 1, len(samples))


def require_finite(outputs: dict[str, Array], sample: int) -> None:
    for name, array in outputs.items():
        if not np.isfinite(array).all():
            raise UsageError(f"on calibration sample {sample}, output '{name}' is not finite")
