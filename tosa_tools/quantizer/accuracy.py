"""Measures a calibrated graph against the float one."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tosa_tools.data.samples import Progress, Samples
from tosa_tools.data.snr import OutputSnr, SignalToNoise
from tosa_tools.data.states import StateFeedback
from tosa_tools.data.stored import coerce_inputs, with_signedness
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Record
from tosa_tools.quantizer.calibration.distribution import OUTLIER_SHARE
from tosa_tools.quantizer.calibration.running import require_finite, run_samples
from tosa_tools.spec.types import Array

RUNS = 16  # Neighbours in a recording are alike, so the samples are judged in so many runs.
_MOST_KEPT = 1 << 25  # Elements of the float graph's results.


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


@dataclass(frozen=True)
class Accuracy:
    """Holds signal-to-noise ratios in dB, by output."""

    overall: dict[str, float]
    held_out: dict[str, float]
    noises: dict[str, Array]  # The energy of each sample's error.

    def assured(self, name: str) -> float:
        """Return a ratio that other samples of the same kind are likely to reach."""
        error = _uncertainty(self.noises[name])
        return min(self.held_out[name] - error, self.overall[name] - 2 * error)

    def usual(self, name: str, errors: float = 0) -> float:
        """Return the ratio without the noise of rare samples, less so many standard errors."""
        noises = self.noises[name]
        kept = np.sort(np.argsort(noises)[: len(noises) - round(len(noises) * OUTLIER_SHARE)])
        gain = SignalToNoise(noises.sum(), noises[kept].sum()).db
        return self.overall[name] + gain - errors * _uncertainty(noises[kept])


class Judge:
    """Measures integer graphs against the float one, whose results it keeps if they are small."""

    def __init__(self, reference: Reference, held_out: Container[int] = ()) -> None:
        self._reference, self._held_out = reference, held_out
        self._kept: list[dict[str, Array]] = []

    def _wanted(self) -> Iterator[dict[str, Array]]:
        graph, samples = self._reference.graph, self._reference.samples
        if len(self._kept) == len(samples):
            yield from self._kept
            return
        is_small = sum(v.size for v in graph.main.outputs) * len(samples) <= _MOST_KEPT
        self._kept = []
        for index, outputs in enumerate(run_samples(_RealRunner(graph), graph, samples)):
            require_finite(outputs, index)
            self._kept += [outputs] * is_small
            yield outputs

    def _totals(self) -> dict[str, OutputSnr]:
        reference = self._reference
        return {
            v.name: OutputSnr(reference.parts.get(v.name)) for v in reference.graph.main.outputs
        }

    def deviations(self) -> dict[str, Array | float]:
        """Return the size of each output's signal, by element where its parts differ."""
        totals = self._totals()
        for wanted in self._wanted():
            for name, total in totals.items():
                total.add(wanted[name], wanted[name])
        return {name: total.deviation for name, total in totals.items()}

    def measure(self, quantized: Graph, progress: Progress) -> Accuracy:
        """Run a finalised graph on the samples. It feeds its own states.

        Where the samples hold states, a new sequence starts wherever one is not what the float
        graph has just computed.
        """
        samples, states = self._reference.samples, (quantized.record or Record()).states
        zeros = {v.name: np.zeros(v.shape) for v in quantized.main.inputs if v.name in states}
        feedback, previous = StateFeedback(_RealRunner(quantized), states, zeros), None
        overall, held_out = self._totals(), self._totals()
        noises: dict[str, list[float]] = {name: [] for name in overall}
        for index, (sample, wanted) in enumerate(zip(samples, self._wanted(), strict=True)):
            if previous and not _continues(sample.arrays, previous, states):
                feedback.restart(states.keys() & sample.arrays.keys())
            got, previous = feedback.run(sample.arrays), wanted
            for name in overall:
                overall[name].add(wanted[name], got[name])
                noises[name].append(np.square(got[name] - wanted[name].astype(float)).sum())
                if index in self._held_out:
                    held_out[name].add(wanted[name], got[name])
            progress(index + 1, len(samples))
        return Accuracy(
            {name: total.db for name, total in overall.items()},
            {name: total.db for name, total in held_out.items()},
            {name: np.array(each) for name, each in noises.items()},
        )


def _uncertainty(noises: Array) -> float:
    """Return the standard error of the mean noise in dB. It is large if a few samples have most."""
    runs = [run.mean() for run in np.array_split(noises, min(len(noises), RUNS))]
    spread = max(noises.std() / np.sqrt(len(noises)), np.std(runs) / np.sqrt(len(runs)))
    error = spread / noises.mean() if noises.any() else 0
    return float(10 * np.log10(1 + error))


def _continues(
    inputs: Mapping[str, Array], previous: Mapping[str, Array], states: Mapping[str, str]
) -> bool:
    given = ((inputs[name], previous[states[name]]) for name in states if name in inputs)
    return all(np.allclose(state, output, rtol=1e-2, atol=1e-3) for state, output in given)
