"""Holds how close an integer graph came to the float one, sample by sample."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.metrics.goal import Goal
from tosa_tools.metrics.snr import SignalToNoise
from tosa_tools.metrics.top1 import Answers, Top1
from tosa_tools.quantizer.calibration.distribution import OUTLIER_SHARE
from tosa_tools.quantizer.calibration.folds import RUNS
from tosa_tools.spec.types import Array

_DB_PER_NEPER = 10 / math.log(10)
_UNSEEN_FLIPS = 0.5  # Jeffreys' estimate of a count that was 0.


@dataclass(frozen=True)
class QuantityErrors:
    signal: Array  # The energy in each [sample, part].
    noise: Array
    jumps: Array  # The energy of one flip in each part, if it is the result of a threshold, or 0.
    poles: Array  # Likewise, if a divisor changes its sign. A search leaves room for that.
    overlap: int = 1  # So many neighbouring windows share frames, and count as one sample.

    def snr_db(self, errors: float = 0) -> float:
        """Return the ratio of the worst part, less so many standard errors."""
        found = math.inf
        jumps = np.maximum(self.jumps, self.poles) if errors else self.jumps
        for signal, noise, jump in zip(self.signal.T, self.noise.T, jumps, strict=True):
            db = SignalToNoise(float(signal.sum()), float(noise.sum())).db
            if errors and math.isfinite(db):
                relative = _standard_error(
                    noise / noise.mean() - signal / signal.mean(), self.overlap
                )
                db -= errors * relative * _DB_PER_NEPER
            # Even where nothing flipped, the next sample might.
            unseen = SignalToNoise(float(signal.sum()), float(jump) * (_UNSEEN_FLIPS + errors))
            found = min(found, db, unseen.db)
        return found

    def margin(self, goal: Goal, errors: float) -> float:
        return goal.snr_margin(self.snr_db(errors))

    def without_outliers(self) -> "QuantityErrors":
        noises = self.noise.sum(1)
        kept = np.sort(np.argsort(noises)[: len(noises) - round(len(noises) * OUTLIER_SHARE)])
        return replace(self, signal=self.signal[kept], noise=self.noise[kept])

    def at_peak(self) -> "QuantityErrors":
        """Keep only the most signal and the most noise that any sample has in each part."""
        return replace(
            self, signal=self.signal.max(0)[None], noise=self.noise.max(0)[None], overlap=1
        )


@dataclass(frozen=True)
class ChoiceErrors:
    flips: Array  # How many elements of each sample differ.
    size: float  # Of a sample, on average.
    majority: float
    overlap: int = 1

    def agreement(self, errors: float = 0) -> float:
        """Return the share that agrees, less so many standard errors."""
        samples = len(self.flips)
        # Even where nothing flipped, the next sample might.
        spread = max(_standard_error(self.flips, self.overlap), 1 / samples)
        return float(1 - (self.flips.mean() + errors * spread) / (self.size or 1))

    def margin(self, goal: Goal, errors: float) -> float:
        return goal.agreement_margin(self.agreement(errors), self.majority)


Errors = QuantityErrors | ChoiceErrors


@dataclass(frozen=True)
class Accuracy:
    """Holds the errors by output, from one or more runs over the samples. The worst run counts."""

    runs: Sequence[Mapping[str, Errors]]
    classified: Sequence[Answers] = ()  # For each run, if the model is a classifier.

    def with_run(self, other: "Accuracy") -> "Accuracy":
        return Accuracy([*self.runs, *other.runs], [*self.classified, *other.classified])

    def with_each(self, change: Callable[[QuantityErrors], QuantityErrors]) -> "Accuracy":
        """Change the errors of the outputs that are no choices."""
        runs = (run.items() for run in self.runs)
        return Accuracy(
            [{n: change(x) if isinstance(x, QuantityErrors) else x for n, x in r} for r in runs],
            self.classified,
        )

    def without_outliers(self) -> "Accuracy":
        return self.with_each(QuantityErrors.without_outliers)

    def as_seen(self) -> "Accuracy":
        """Leave no room for the flips that more samples might show."""
        return self.with_each(lambda x: replace(x, jumps=np.zeros_like(x.jumps)))

    def worst(self, name: str) -> Errors:
        return min((run[name] for run in self.runs), key=lambda x: x.margin(Goal(1), 0))

    @property
    def snr_db(self) -> dict[str, float]:
        worst = ((name, self.worst(name)) for name in self.runs[0])
        return {name: x.snr_db() for name, x in worst if isinstance(x, QuantityErrors)}

    @property
    def agreement(self) -> dict[str, float]:
        worst = ((name, self.worst(name)) for name in self.runs[0])
        first = {self.answers.output: self.answers.agreement} if self.answers else {}
        return {name: x.agreement() for name, x in worst if isinstance(x, ChoiceErrors)} | first

    @property
    def answers(self) -> Answers | None:
        return max(self.classified, key=lambda x: x.most_drop, default=None)

    @property
    def top1(self) -> Top1 | None:
        return self.answers.top1 if self.answers else None

    def margin(self, goal: Goal, outputs: Collection[str], errors: float = 0) -> float:
        """Return by how many dB the worst of these outputs passes, less so many standard errors."""
        margins = [run[name].margin(goal, errors) for run in self.runs for name in outputs]
        if goal.max_drop and not goal.is_waived:
            margins += (answers.margin(goal.max_drop) for answers in self.classified)
        return min(margins, default=math.inf)


def _standard_error(values: Array, overlap: int) -> float:
    """Return the standard error of the mean. It is larger where neighbours are alike."""
    runs = [run.mean() for run in np.array_split(values, min(len(values), RUNS))]
    independent = max(len(values) / overlap - (overlap > 1), 1)
    return float(max(values.std() / np.sqrt(independent), np.std(runs) / np.sqrt(len(runs))))
