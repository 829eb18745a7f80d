"""Describes which elements of a tensor a value holds, if it holds only some."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tosa_tools.spec.types import Array


@dataclass(frozen=True)
class Part:
    """Keeps some indices along the middle axis of `flat.reshape(-1, size, inner)`."""

    size: int
    inner: int
    runs: tuple[tuple[int, int], ...]  # The start and the stop of each range of indices.

    @staticmethod
    def of(size: int, inner: int, indices: Iterable[int]) -> "Part":
        groups = groupby(enumerate(map(int, indices)), lambda pair: pair[1] - pair[0])
        runs = ([index for _, index in group] for _, group in groups)
        return Part(size, inner, tuple((run[0], run[-1] + 1) for run in runs))

    @property
    def count(self) -> int:
        return sum(stop - start for start, stop in self.runs)

    def pick(self, tensor: Array) -> Array:
        rows = tensor.reshape(-1, self.size, self.inner)
        return np.ravel(np.concatenate([rows[:, start:stop] for start, stop in self.runs], 1))


def picked(tensor: Array, parts: Sequence[Part]) -> Array:
    """Take each part of the one before."""
    for part in parts:
        tensor = part.pick(tensor)
    return tensor


def whole_size(size: int, parts: Sequence[Part]) -> int | None:
    """Return the size of the tensor that these parts leave `size` elements of, if there is one."""
    for part in reversed(parts):
        is_inside = all(0 <= start < stop <= part.size for start, stop in part.runs)
        if not (is_inside and part.runs and part.inner > 0) or size % (part.count * part.inner):
            return None
        size = size // part.count * part.size
    return size
