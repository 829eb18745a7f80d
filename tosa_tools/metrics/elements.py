"""Sums up each element of an output over the samples."""

import numpy as np

from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.spec.types import Array, Shape

# A deviation below this share of the mean is only the rounding of fp32.
FP32_ROUNDING = 1e-6
FEWEST_SAMPLES = 4  # That show what varies.
_STEADY_SHARE = 0.1  # Of the elements' variance. Quantised probabilities have no exact sum.


class ElementStatistics:
    """Holds flat arrays, with one entry for each element."""

    def __init__(self, shape: Shape, roles: OutputRoles) -> None:
        self.shape, self.samples, size = shape, 0, int(np.prod(shape))
        self.pieces = np.zeros(size, np.intp) if roles.pieces is None else roles.pieces.ravel()
        # For each piece that only jumps: the least change from one sample to the next.
        self.least_jumps, self._last = dict.fromkeys(roles.steps, np.inf), np.full(1, np.nan)
        self._sums: list[Array] = []  # Of each piece, for each sample.
        self.mean, self.squares = np.zeros(size), np.zeros(size)  # The squares are about the mean.
        self.count, self.nonzero = np.zeros(size, np.int32), np.zeros(size, np.int32)
        self.is_whole, self.is_negative = np.ones(size, bool), np.zeros(size, bool)

    def add(self, values: Array, is_counted: Array) -> None:
        """Add one sample, by Welford's method."""
        values = np.where(is_counted, values, self.mean)
        self.samples += 1
        self.count += is_counted
        self.nonzero += is_counted & (values != 0)
        self.is_whole &= ~is_counted | (values == np.rint(values))
        self.is_negative |= values < 0
        self._sums.append(np.bincount(self.pieces, values))
        for piece, least in self.least_jumps.items():
            jumps = np.abs(values - self._last)[self.pieces == piece]
            self.least_jumps[piece] = jumps.min(initial=least, where=jumps > 0)
        self._last = values
        step = values - self.mean
        self.mean += step / np.maximum(self.count, 1)
        self.squares += step * (values - self.mean)

    @property
    def variance(self) -> Array:
        return np.asarray(self.squares / np.maximum(self.count - 1, 1))

    def has_steady_sum(self, piece: int) -> bool:
        """Return whether its elements vary but their sum does not, as those of classes do."""
        spread = np.var([sums[piece] for sums in self._sums])
        return bool(spread < _STEADY_SHARE * self.variance[self.pieces == piece].sum())

    @property
    def varies(self) -> Array:
        return np.asarray(self.variance > np.square(FP32_ROUNDING * self.mean))
