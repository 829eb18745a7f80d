"""Runs built graphs beside the float one, and measures their errors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, repeat

import numpy as np

from tosa_tools.data.labels import Labels
from tosa_tools.data.samples import Progress, Samples
from tosa_tools.ir.graph import Graph
from tosa_tools.metrics.accuracy import OutputAccuracy
from tosa_tools.metrics.goal import Goal
from tosa_tools.metrics.matching import unmatched
from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.metrics.top1 import Answers
from tosa_tools.pipeline.accuracy import Accuracy, ChoiceErrors, Errors, QuantityErrors
from tosa_tools.quantizer.calibration.running import require_finite, run_samples
from tosa_tools.runtime.ports import Signature
from tosa_tools.runtime.runners import TosaRunner
from tosa_tools.runtime.states import Run, StateFeedback, continues
from tosa_tools.spec.types import Array

_POLE_JUMP = 4  # Deviations, from one end of a clipped quotient's range to the other.
_MOST_KEPT = 1 << 25  # Elements of the float graph's results.


@dataclass(frozen=True, repr=False)
class Reference:
    """Holds a finalised float graph with its samples. It keeps their results if they are small."""

    graph: Graph
    samples: Samples
    roles: Mapping[str, OutputRoles]
    goal: Goal
    overlap: int = 1  # As in `Folds`.
    distinct: int = 1  # How many of the samples differ.
    labels: Labels | None = None  # If the model is a classifier.
    behind_poles: frozenset[str] = frozenset()  # Outputs that jump where a divisor changes sign.
    _kept: list[dict[str, Array]] = field(default_factory=list)

    def on_first(self, count: int) -> "Reference":
        size = min(len(self.samples), count)
        return self.on(replace(self.samples, count=size, read=lambda: islice(self.samples, size)))

    def on(self, samples: Samples) -> "Reference":
        return replace(self, samples=samples, labels=None, _kept=[])

    def run(self) -> Iterator[dict[str, Array]]:
        graph, samples = self.graph, self.samples
        if len(self._kept) == len(samples):
            yield from self._kept
            return
        is_small = sum(v.size for v in graph.main.outputs) * len(samples) <= _MOST_KEPT
        self._kept.clear()
        for index, outputs in enumerate(run_samples(TosaRunner.of(graph).run, graph, samples)):
            require_finite(outputs, index)
            if is_small:
                self._kept.append(outputs)
            yield outputs

    @cached_property
    def results(self) -> list[str]:
        """Name the outputs that are no states, or all if there is nothing else."""
        states = Signature.of(self.graph).states.values()
        return [name for name in self.roles if name not in states] or list(self.roles)

    @cached_property
    def outputs(self) -> dict[str, OutputAccuracy]:
        """Return what the outputs alone show: their signal and their parts."""
        ports = Signature.of(self.graph).outputs
        found = {x.name: OutputAccuracy(x.real_shape, self.roles[x.name]) for x in ports}
        for wanted in self.run():
            for name, output in found.items():
                output.add(wanted[name], wanted[name])
        return found

    @property
    def independent(self) -> float:
        return max(self.distinct / self.overlap, 1)

    @cached_property
    def answers(self) -> Array:
        """Return a classifier's answers, by sample."""
        assert self.labels
        classifier = self.labels.classifier
        return np.array([classifier.answers(wanted[classifier.output]) for wanted in self.run()])

    def deviations(self, name: str) -> Array:
        """Return the size of an output's signal, by element."""
        return self.outputs[name].signal.deviations.reshape(self.outputs[name].shape)


def evaluate(
    reference: Reference,
    graphs: Sequence[Graph],
    progress: Progress,
    turns: Sequence[int] | None = None,
) -> Accuracy:
    """Run finalised graphs on the samples. `turns` says which graph takes each sample.

    The graphs feed their own states, from one to the next. Where the samples hold states, a new
    sequence starts wherever one is not what the float graph has just computed.
    """
    runners, order = list(map(TosaRunner.of, graphs)), iter(turns or repeat(0))
    return evaluate_run(reference, lambda inputs: runners[next(order)].run(inputs), progress)


def evaluate_run(reference: Reference, run: Run, progress: Progress) -> Accuracy:
    samples, signature = reference.samples, Signature.of(reference.graph)
    states, previous = signature.states, None
    feedback = StateFeedback.from_zeros(run, states, signature.expected)
    tallies = {name: _Tally(reference, name) for name in reference.outputs}
    labels, answers = reference.labels, []
    for index, (sample, wanted) in enumerate(zip(samples, reference.run(), strict=True)):
        if previous and not continues(sample.arrays, previous, states):
            feedback.restart(sample.arrays)
        got, previous = feedback.run(sample.arrays), wanted
        for name, tally in tallies.items():
            tally.add(wanted[name], got[name])
        if labels:
            answers.append(labels.classifier.answers(got[labels.classifier.output]))
        progress(index + 1, len(samples))
    errors = {name: tally.errors(reference.overlap) for name, tally in tallies.items()}
    if labels is None:
        return Accuracy([errors])
    compared = reference.answers, np.array(answers), labels.values
    return Accuracy([errors], [Answers(labels.classifier.output, *compared, reference.independent)])


class _Tally:
    def __init__(self, reference: Reference, name: str) -> None:
        output = self._reference = reference.outputs[name]
        self._rows, self._has_poles = list[tuple[Array, ...]](), name in reference.behind_poles
        self._goal = reference.goal
        self._tolerances = output.tolerances(reference.goal) if output.roles.is_choice else None

    def add(self, reference: Array, candidate: Array) -> None:
        wanted, signal = reference.astype(np.float64).ravel(), self._reference.signal
        # A narrowed graph may overflow, and no figure must hide that.
        error = np.nan_to_num(np.abs(candidate.ravel() - wanted), nan=np.inf, posinf=np.inf)
        if (roles := self._reference.roles).is_matched:
            self._rows.append(
                (*map(np.asarray, unmatched(reference, candidate, roles, self._goal)),)
            )
        elif self._tolerances is None:
            self._rows.append((signal.energy_in(wanted), signal.by_part(np.square(error))))
        else:
            self._rows.append((np.asarray(np.count_nonzero(error > self._tolerances)),))

    def errors(self, overlap: int) -> Errors:
        columns = [np.array(column) for column in zip(*self._rows, strict=True)]
        if self._tolerances is None:
            signal = self._reference.signal
            sizes = np.array([max(part.size, 1) for part in signal.parts])
            poles = _POLE_JUMP**2 * columns[0].mean(0) / sizes * self._has_poles
            return QuantityErrors(columns[0], columns[1], np.square(signal.jumps), poles, overlap)
        size = columns[1].mean() if columns[1:] else self._tolerances.size
        return ChoiceErrors(columns[0], size, self._reference.majority, overlap)
