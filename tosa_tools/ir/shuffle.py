"""Describes how a sequence of reshapes and transposes reorders a tensor's flat elements."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tosa_tools.spec.types import Array, Shape


def invert(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


@dataclass(frozen=True)
class Shuffle:
    """Represents `flat.reshape(shape).transpose(perm).ravel()`, in the fewest dimensions."""

    shape: Shape = ()
    perm: tuple[int, ...] = ()

    @staticmethod
    def of(shape: Sequence[int], perm: Sequence[int]) -> "Shuffle":
        strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return Shuffle._from_runs([(shape[axis], strides[axis]) for axis in perm])

    @staticmethod
    def _from_runs(runs: Sequence[tuple[int, int]]) -> "Shuffle":
        """Build a shuffle from the (size, source stride) of each dimension of the result."""
        merged: list[tuple[int, int]] = []
        for size, stride in runs:
            if size > 1:
                joins = bool(merged) and merged[-1][1] == size * stride
                merged.append((merged.pop()[0] * size if joins else size, stride))
        if len(merged) <= 1:
            return Shuffle()
        order = sorted(range(len(merged)), key=lambda axis: -merged[axis][1])
        return Shuffle(tuple(merged[axis][0] for axis in order), invert(order))

    @property
    def is_identity(self) -> bool:
        return not self.perm

    @property
    def inverse(self) -> "Shuffle":
        return Shuffle(tuple(self.shape[axis] for axis in self.perm), invert(self.perm))

    def apply(self, array: Array) -> Array:
        """Return the elements in their new order, flattened."""
        return (array.reshape(self.shape).transpose(self.perm) if self.perm else array).ravel()

    def then(self, later: "Shuffle") -> "Shuffle | None":
        """Compose this shuffle with a later one.

        Return None if the later one cuts across the dimensions of this one.
        """
        if self.is_identity or later.is_identity:
            return later if self.is_identity else self
        runs = [(self.shape[axis], prod(self.shape[axis + 1 :])) for axis in self.perm[::-1]]
        groups: list[list[tuple[int, int]]] = []
        for wanted in later.shape:
            groups.append([])
            while wanted > 1:
                size, stride = runs.pop()
                if size % wanted == 0 and size > wanted:
                    runs.append((size // wanted, stride))
                    size, stride = wanted, stride * size // wanted
                elif wanted % size:
                    return None
                groups[-1].append((size, stride))
                wanted //= size
        return Shuffle._from_runs([run for axis in later.perm for run in groups[axis]])

    def as_perm(self, source: Shape) -> tuple[int, ...] | None:
        """Return the permutation of a `source`-shaped tensor that has the same effect, or None."""
        if self.is_identity:
            return tuple(range(len(source)))
        groups: list[list[int]] = [[]]
        remaining = self.shape[0]
        for axis, size in enumerate(source):
            if remaining == 1 and size > 1:
                remaining = self.shape[len(groups)]
                groups.append([])
            if remaining % size:
                return None
            groups[-1].append(axis)
            remaining //= size
        # A leading batch of one stays in front, as consumers expect.
        lead = [groups[0].pop(0)] if source[0] == 1 else []
        return (*lead, *(axis for group in self.perm for axis in groups[group]))
