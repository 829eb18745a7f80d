"""Runs integer graphs beside the float one, and measures their errors."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import repeat

import numpy as np

from tosa_tools.data.samples import Progress, Samples
from tosa_tools.data.states import StateFeedback
from tosa_tools.data.stored import coerce_inputs, with_signedness
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Record
from tosa_tools.ir.shuffle import invert
from tosa_tools.metrics.accuracy import OutputAccuracy
from tosa_tools.metrics.goal import Goal
from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.quantizer.accuracy import Accuracy, ChoiceErrors, Errors, QuantityErrors
from tosa_tools.quantizer.calibration.running import require_finite, run_samples
from tosa_tools.spec.types import Array

_MOST_KEPT = 1 << 25  # Elements of the float graph's results.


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


class Evaluator:
    """Measures against a finalised float graph, whose results it keeps if they are small."""

    def __init__(
        self, graph: Graph, samples: Samples, roles: Mapping[str, OutputRoles], goal: Goal
    ) -> None:
        """`roles` describes each output in ONNX's layout."""
        self._graph, self._samples, self._roles, self._goal = graph, samples, roles, goal
        self._record = graph.record or Record()
        self._kept: list[dict[str, Array]] = []

    def _wanted(self) -> Iterator[dict[str, Array]]:
        graph, samples = self._graph, self._samples
        if len(self._kept) == len(samples):
            yield from self._kept
            return
        is_small = sum(v.size for v in graph.main.outputs) * len(samples) <= _MOST_KEPT
        self._kept = []
        for index, outputs in enumerate(run_samples(_RealRunner(graph), graph, samples)):
            require_finite(outputs, index)
            self._kept += [outputs] * is_small
            yield outputs

    def _in_onnx_layout(self, name: str, array: Array) -> Array:
        perm = self._record.outputs[name].perm
        return array.transpose(invert(perm)) if perm else array

    @cached_property
    def reference(self) -> dict[str, OutputAccuracy]:
        """Return what the float graph's outputs alone show: their signal and their parts."""
        found: dict[str, OutputAccuracy] = {}
        for wanted in self._wanted():
            for name, roles in self._roles.items():
                array = self._in_onnx_layout(name, wanted[name])
                if name not in found:
                    found[name] = OutputAccuracy(array.shape, roles)
                found[name].add(array, array)
        return found

    def deviations(self, name: str) -> Array:
        """Return the size of an output's signal by element, in the graph's layout."""
        output, perm = self.reference[name], self._record.outputs[name].perm
        deviations = output.signal.deviations.reshape(output.shape)
        return deviations.transpose(perm) if perm else deviations

    def measure(
        self, graphs: Sequence[Graph], progress: Progress, turns: Sequence[int] | None = None
    ) -> Accuracy:
        """Run finalised graphs on the samples. `turns` says which graph takes each sample.

        The graphs feed their own states, from one to the next. Where the samples hold states, a
        new sequence starts wherever one is not what the float graph has just computed.
        """
        samples, states = self._samples, self._record.states
        runners, order = list(map(_RealRunner, graphs)), iter(turns or repeat(0))
        zeros = {v.name: np.zeros(v.shape) for v in graphs[0].main.inputs if v.name in states}
        feedback = StateFeedback(lambda inputs: runners[next(order)](inputs), states, zeros)
        tallies = {name: _Tally(output, self._goal) for name, output in self.reference.items()}
        previous = None
        for index, (sample, wanted) in enumerate(zip(samples, self._wanted(), strict=True)):
            if previous and not _continues(sample.arrays, previous, states):
                feedback.restart(sample.arrays)
            got, previous = feedback.run(sample.arrays), wanted
            for name, tally in tallies.items():
                tally.add(*(self._in_onnx_layout(name, side[name]) for side in (wanted, got)))
            progress(index + 1, len(samples))
        return Accuracy([{name: tally.errors() for name, tally in tallies.items()}])


class _Tally:
    def __init__(self, reference: OutputAccuracy, goal: Goal) -> None:
        self._reference, self._rows = reference, list[tuple[Array, ...]]()
        self._tolerances = reference.tolerances(goal) if reference.roles.is_choice else None

    def add(self, reference: Array, candidate: Array) -> None:
        wanted, signal = reference.astype(np.float64).ravel(), self._reference.signal
        # A narrowed graph may overflow, and no figure must hide that.
        error = np.nan_to_num(np.abs(candidate.ravel() - wanted), nan=np.inf, posinf=np.inf)
        if self._tolerances is None:
            self._rows.append((signal.energy_in(wanted), signal.by_part(np.square(error))))
        else:
            self._rows.append((np.asarray(np.count_nonzero(error > self._tolerances)),))

    def errors(self) -> Errors:
        columns = [np.array(column) for column in zip(*self._rows, strict=True)]
        if self._tolerances is None:
            return QuantityErrors(*columns)
        return ChoiceErrors(columns[0], self._tolerances.size, self._reference.majority)


def _continues(
    inputs: Mapping[str, Array], previous: Mapping[str, Array], states: Mapping[str, str]
) -> bool:
    given = ((inputs[name], previous[states[name]]) for name in states if name in inputs)
    return all(np.allclose(state, output, rtol=1e-2, atol=1e-3) for state, output in given)
