"""Measures the range and the variance of each channel of some tensors."""

from collections.abc import Iterable

import numpy as np

from tosa_tools.ir.graph import Value
from tosa_tools.spec.types import Array


class ChannelStatistics:
    """Its ranges include zero. The channels are the last axis."""

    def __init__(self, channels: int) -> None:
        self.low, self.high, self._sum, self._squares, self._nonzero = np.zeros((5, channels))
        self._count = 0

    def add(self, data: Array) -> None:
        rows = data.reshape(-1, data.shape[-1])
        self.low, self.high = np.minimum(self.low, rows.min(0)), np.maximum(self.high, rows.max(0))
        self._sum += rows.sum(0, np.float64)
        self._squares += np.einsum("rc,rc->c", rows, rows, dtype=np.float64)
        self._nonzero += np.count_nonzero(rows, 0)
        self._count += len(rows)

    @property
    def density(self) -> Array:
        """Return the share of each channel's elements that are not zero."""
        return np.asarray(self._nonzero / self._count)

    @property
    def mean(self) -> Array:
        return np.asarray(self._sum / self._count)

    @property
    def variance(self) -> Array:
        return np.asarray(self._squares / self._count - self.mean**2).clip(0)


class ChannelObserver:
    def __init__(self, values: Iterable[Value]) -> None:
        self.seen = {value: ChannelStatistics(value.shape[-1]) for value in values}

    def __call__(self, value: Value, data: Array) -> None:
        if value in self.seen:
            self.seen[value].add(data)
