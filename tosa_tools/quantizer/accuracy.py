"""Measures a calibrated graph against the float one."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tosa_tools.data.samples import Progress, Samples
from tosa_tools.data.snr import OutputSnr
from tosa_tools.data.states import StateFeedback
from tosa_tools.data.stored import coerce_inputs, with_signedness
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Record
from tosa_tools.quantizer.calibration.running import require_finite, run_samples
from tosa_tools.spec.types import Array


@dataclass(frozen=True)
class Reference:
    """Holds what accuracy is measured against."""

    graph: Graph  # The float graph, finalised.
    samples: Samples
    parts: Mapping[str, Array]  # Of each output that has some, as `OutputSnr` takes them.


class _RealRunner:
    """Runs a finalised graph on real numbers, as firmware would."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._program, self._record = graph, Program(graph), graph.record or Record()

    def __call__(self, real: Mapping[str, Array]) -> dict[str, Array]:
        graph, record = self._graph, self._record
        stored = {
            n: p.quantize(x) if (p := record.inputs[n].params) else x for n, x in real.items()
        }
        outputs = with_signedness(graph, self._program.run(coerce_inputs(graph, stored))).items()
        return {n: p.dequantize(x) if (p := record.outputs[n].params) else x for n, x in outputs}


def measure_snr(reference: Reference, quantized: Graph, progress: Progress) -> dict[str, float]:
    """Return each output's signal-to-noise ratio in dB. The quantised graph feeds its own states.

    Where the samples hold states, a new sequence starts wherever one is not what the float graph
    has just computed.
    """
    samples, states = reference.samples, (quantized.record or Record()).states
    run_integer = _RealRunner(quantized)
    zeros = {v.name: np.zeros(v.shape) for v in quantized.main.inputs if v.name in states}
    totals = {v.name: OutputSnr(reference.parts.get(v.name)) for v in quantized.main.outputs}
    feedback, previous = StateFeedback(run_integer, states, zeros), None
    results = run_samples(_RealRunner(reference.graph), reference.graph, samples)
    for index, (sample, wanted) in enumerate(zip(samples, results, strict=True)):
        require_finite(wanted, index)
        if previous and not _continues(sample.arrays, previous, states):
            feedback.restart(states.keys() & sample.arrays.keys())
        got, previous = feedback.run(sample.arrays), wanted
        for name, total in totals.items():
            total.add(wanted[name], got[name])
        progress(index + 1, len(samples))
    return {name: total.db for name, total in totals.items()}


def _continues(
    inputs: Mapping[str, Array], previous: Mapping[str, Array], states: Mapping[str, str]
) -> bool:
    given = ((inputs[name], previous[states[name]]) for name in states if name in inputs)
    return all(np.allclose(state, output, rtol=1e-2, atol=1e-3) for state, output in given)
