"""Divides the samples into folds, for cross-validation."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from tosa_tools.data.samples import Sample

FOLDS = 4
RUNS = 16  # Neighbours in a recording are alike, so the samples are dealt out in so many runs.


@dataclass(frozen=True)
class Folds:
    """Equal samples share a fold, since one would give the other away."""

    originals: tuple[int, ...]  # For each sample, its number among those that differ.

    @staticmethod
    def of(samples: Iterable[Sample]) -> "Folds":
        numbers: dict[bytes, int] = {}
        return Folds(tuple(numbers.setdefault(_digest(each), len(numbers)) for each in samples))

    @property
    def distinct(self) -> int:
        return max(self.originals) + 1

    def by_sample(self, order: Iterable[int]) -> list[int]:
        """Return the fold of each sample at these indices."""
        distinct = self.distinct
        runs = min(distinct, RUNS)
        folds = [(runs - 1 - number * runs // distinct) % FOLDS for number in self.originals]
        return [folds[index] for index in order]


def _digest(sample: Sample) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(sample.arrays):
        digest.update(sample.arrays[name].tobytes())
    return digest.digest()
