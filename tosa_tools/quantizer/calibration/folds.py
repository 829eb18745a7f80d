"""Divides the samples into folds, for cross-validation."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median_high

import numpy as np

from tosa_tools.data.samples import Sample
from tosa_tools.spec.types import Array

FOLDS = 4
RUNS = 16  # Neighbours in a recording are alike, so the samples are dealt out in so many runs.
_PAIRS = 16  # Of neighbours that are searched for shared frames.
_WINDOWS_IN_A_RUN = 4


@dataclass(frozen=True)
class Folds:
    """Equal samples share a fold, since one would give the other away."""

    originals: tuple[int, ...]  # For each sample, its number among those that differ.
    overlap: int = 1  # How many neighbours a sample shares frames with, itself included.

    @staticmethod
    def of(samples: Iterable[Sample], shares_weights: bool = False) -> "Folds":
        """Shared frames matter only if the same weights meet them elsewhere in the window."""
        numbers: dict[bytes, int] = {}
        originals, overlaps, before = [], [1], None
        for sample in samples:
            originals.append(numbers.setdefault(sample.digest(), len(numbers)))
            if (
                shares_weights
                and before
                and originals[-1] != originals[-2]
                and len(overlaps) <= _PAIRS
            ):
                shared = before.arrays.keys() & sample.arrays.keys()
                overlaps.append(
                    max((_overlap(before.arrays[x], sample.arrays[x]) for x in shared), default=1)
                )
            before = sample
        return Folds(tuple(originals), median_high(overlaps))

    @property
    def distinct(self) -> int:
        return max(self.originals) + 1

    def by_sample(self, order: Iterable[int]) -> list[int]:
        """Return the fold of each sample at these indices."""
        distinct = self.distinct
        # A run must be far longer than a window, or most of its frames are in other folds too.
        longest = distinct // (_WINDOWS_IN_A_RUN * (self.overlap - 1) + 1)
        runs = min(distinct, RUNS, max(longest // FOLDS, 1) * FOLDS if self.overlap > 1 else RUNS)
        folds = [(runs - 1 - number * runs // distinct) % FOLDS for number in self.originals]
        return [folds[index] for index in order]


def _overlap(first: Array, second: Array) -> int:
    """Return how many windows hold each frame, if the second is the first slid along an axis."""
    for axis, length in enumerate(first.shape):
        a, b = (
            np.moveaxis(x, axis, 0).reshape(length, x.size // max(length, 1))
            for x in (first, second)
        )
        for hop in np.flatnonzero((a == b[:1]).all(1))[:_PAIRS]:
            # A silent stretch equals itself at any shift.
            if (
                0 < hop < length - 1
                and np.array_equal(a[hop:], b[:-hop])
                and (a[hop:] != a[hop]).any()
            ):
                return int(-(-length // hop))
    return 1
