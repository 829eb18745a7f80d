"""Runs a graph over the calibration samples."""

from collections.abc import Container, Iterator, Mapping
from itertools import count

import numpy as np

from tosa_tools.data.samples import Progress, Samples
from tosa_tools.data.states import Run, StateFeedback
from tosa_tools.data.stored import coerce_inputs
from tosa_tools.errors import UsageError
from tosa_tools.executor.plan import Watch
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Graph
from tosa_tools.spec.types import Array


def run_samples(run: Run, float_graph: Graph, samples: Samples) -> Iterator[dict[str, Array]]:
    """Yield each sample's outputs. A state that the samples lack is fed back, from zeros."""
    recorded = float_graph.record.states if float_graph.record else {}
    states = {name: output for name, output in recorded.items() if name not in samples.inputs}
    inputs = float_graph.main.inputs
    zeros = {v.name: np.zeros(v.shape, v.dtype.numpy) for v in inputs if v.name in states}
    feedback = StateFeedback(run, states, zeros)
    return (feedback.run(sample.arrays) for sample in samples)


def observe(
    graph: Graph, samples: Samples, watch: Watch, progress: Progress, held_out: Container[int] = ()
) -> None:
    """Run a working graph on the samples, and show `watch` its inputs and results.

    The samples at the `held_out` indices are not shown. They only carry the states on.
    """
    program, indices = Program(graph), count()

    def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
        arrays, is_shown = (
            list(coerce_inputs(graph, inputs).values()),
            next(indices) not in held_out,
        )
        for value, array in zip(graph.main.inputs, arrays, strict=True) if is_shown else ():
            watch(value, array)
        results = program.execute(arrays, watch=watch if is_shown else None)
        return dict(zip(graph.output_names, results, strict=True))

    for index, outputs in enumerate(run_samples(run, graph, samples)):
        require_finite(outputs, index)
        progress(index + 1, len(samples))


def require_finite(outputs: dict[str, Array], sample: int) -> None:
    for name, array in outputs.items():
        if not np.isfinite(array).all():
            raise UsageError(f"on calibration sample {sample}, output '{name}' is not finite")
