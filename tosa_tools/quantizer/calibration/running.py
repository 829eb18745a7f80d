"""Runs a graph over the calibration samples."""

from collections.abc import Iterator

import numpy as np

from tosa_tools.data.samples import Samples
from tosa_tools.data.states import Run, StateFeedback
from tosa_tools.errors import UsageError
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


def require_finite(outputs: dict[str, Array], sample: int) -> None:
    for name, array in outputs.items():
        if not np.isfinite(array).all():
            raise UsageError(f"on calibration sample {sample}, output '{name}' is not finite")
