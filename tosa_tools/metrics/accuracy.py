"""Measures one output against its reference, over any number of samples."""

import math
from collections import Counter

import numpy as np

from tosa_tools.metrics.elements import ElementStatistics
from tosa_tools.metrics.goal import Goal
from tosa_tools.metrics.matching import unmatched
from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.metrics.signal import Signal
from tosa_tools.metrics.snr import SignalToNoise
from tosa_tools.spec.types import Array, Shape


class OutputAccuracy:
    """Gives a quantity a signal-to-noise ratio, and a choice the share that agrees."""

    def __init__(self, shape: Shape, roles: OutputRoles) -> None:
        self.shape, self.roles, self._statistics = shape, roles, ElementStatistics(shape, roles)
        self._noise = np.zeros_like(self._statistics.mean)
        self._signal: Signal | None = None
        self._errors: list[Array] = []  # Of a choice. What agrees is known only at the end.
        self._answers = Counter[float]()
        self._pairs: list[tuple[Array, Array]] = []  # Of an output whose rows are matched.

    def add(self, reference: Array, candidate: Array) -> None:
        """Add one sample. Elements that are not finite in both are left out."""
        wanted, got = (x.astype(np.float64).ravel() for x in (reference, candidate))
        is_finite = np.isfinite(wanted) & np.isfinite(got)
        error = np.subtract(got, wanted, out=np.zeros_like(got), where=is_finite)
        self._statistics.add(wanted, is_finite)
        self._noise += np.square(error)
        self._signal = None
        if self.roles.is_matched:
            self._pairs.append((reference, candidate))
            return
        if self.roles.is_choice:
            self._errors.append(np.abs(error).clip(max=np.finfo(np.float32).max).astype(np.float32))
        if self.roles.is_choice and self._statistics.is_whole.all():
            answers, counts = np.unique(wanted[is_finite], return_counts=True)
            self._answers.update(dict(zip(answers.tolist(), counts.tolist(), strict=True)))

    @property
    def signal(self) -> Signal:
        self._signal = self._signal or Signal(self._statistics, self.roles)
        return self._signal

    @property
    def snr_db(self) -> float:
        """Return the ratio of the worst part."""
        return self._worst_db(self.signal)

    @property
    def snr_db_about_one_mean(self) -> float:
        return self._worst_db(Signal(self._statistics, self.roles, are_alike=True))

    def _worst_db(self, signal: Signal) -> float:
        energies = zip(signal.energy, signal.by_part(self._noise), strict=True)
        return min((SignalToNoise(*each).db for each in energies), default=math.inf)

    def tolerances(self, goal: Goal) -> Array:
        """Return how far each element of a choice may be off, and still be the same choice."""
        near = self.signal.deviations * goal.selected_share
        return np.where(self._statistics.is_whole, 0.5, near)

    def agreement(self, goal: Goal) -> float:
        if self.roles.is_matched:
            differing, rows = np.sum([unmatched(*x, self.roles, goal) for x in self._pairs], 0)
            return float(1 - differing / max(rows, 1))
        tolerances = self.tolerances(goal)
        differing = sum(int(np.count_nonzero(error > tolerances)) for error in self._errors)
        return 1 - differing / max(len(self._errors) * tolerances.size, 1)

    @property
    def majority(self) -> float:
        """Return the agreement that always giving the commonest label would have."""
        if not (self._answers and self._statistics.is_whole.all()):
            return 0.0
        return max(self._answers.values()) / self._answers.total()
