"""Records the values of one tensor, and finds the 8-bit range with the least error for them."""

import math
from array import array
from collections.abc import Sequence
from statistics import median

import numpy as np

from tosa_tools.ir.quant_params import Range
from tosa_tools.spec.types import Array

# A bin is the top bits of a float: its sign, its exponent and three more. So any value has one.
_DROPPED_BITS = 20
_BINS = 1 << (32 - _DROPPED_BITS)
_CENTERS = ((np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) | 1 << (_DROPPED_BITS - 1)).view(
    np.float32
)
_SHARES = np.geomspace(1, 1 / 4, 17)  # Of each end of the range, tried in every combination.
_CLIPPING_WEIGHT = 4  # A large activation matters more to the next layer than its square says.
OUTLIER_SHARE = 0.01  # Of the samples, at most.
_ENOUGH_VALUES = 4096  # From so many, new data seldom goes far beyond the extremes.
_PROBED_SAMPLES, _PROBED_VALUES = 4, 256
_OUTLIER_FACTOR = 2  # Over the peak of the other samples.


class Distribution:
    def __init__(self, has_histogram: bool) -> None:
        self._lows, self._highs = array("f"), array("f")  # One for each sample.
        self._smallest = array("f")  # Magnitudes other than 0, from the first samples.
        self._counts = np.zeros(_BINS) if has_histogram else None

    @staticmethod
    def joined(parts: Sequence["Distribution"]) -> "Distribution":
        whole = Distribution(parts[0]._counts is not None)
        for part in parts:
            whole._lows += part._lows
            whole._highs += part._highs
            whole._smallest += part._smallest
            if whole._counts is not None and part._counts is not None:
                whole._counts += part._counts
        return whole

    def add(self, data: Array, seen: Range) -> None:
        self._lows.append(seen.low)
        self._highs.append(seen.high)
        if len(self._lows) <= _PROBED_SAMPLES:
            sizes = np.abs(data.flat[:: data.size // _PROBED_VALUES | 1])
            self._smallest.append(sizes.min(where=sizes > 0, initial=np.inf))
        if self._counts is not None:
            bits = data.astype(np.float32, copy=False).ravel("K").view(np.uint32)
            self._counts += np.bincount(bits >> _DROPPED_BITS, minlength=_BINS)

    @property
    def range(self) -> Range:
        return Range(min(self._lows), max(self._highs))

    @property
    def smallest(self) -> float:
        """Return the size of a typical sample's smallest values."""
        return sorted(self._smallest)[len(self._smallest) // 2]

    def likely_range(self, size: int) -> Range:
        """Extend the range to what enough samples of this size would be likely to show.

        Each end moves by the mean excess of the most extreme samples, as for an exponential tail.
        An end that many samples reach, such as a Relu's 0, stays where it is.
        """
        low, high = self.range
        if (lacking := math.log(_ENOUGH_VALUES / (len(self._lows) * max(size, 1)))) <= 0:
            return self.range
        below, above = _mean_excess([-x for x in self._lows]), _mean_excess(self._highs)
        return Range(low - below * lacking * (low < 0), high + above * lacking * (high > 0))

    def clipped_range(self) -> Range:
        """Leave out the rare samples that are far louder than the rest, then the rare values."""
        rare = round(len(self._lows) * OUTLIER_SHARE)
        usual = Range(sorted(self._lows)[rare], sorted(self._highs)[-1 - rare])
        whole = usual if 0 < usual.peak * _OUTLIER_FACTOR < self.range.peak else self.range
        return whole if self._counts is None else _least_error(self._counts, whole)


def _mean_excess(peaks: Sequence[float]) -> float:
    """Return by how much the largest peaks exceed the next. The median ignores outliers."""
    start, *top = sorted(peaks)[-math.isqrt(len(peaks)) - 1 :]
    return (median(top) - start) / math.log(2) if top else 0.0


def _least_error(counts: Array, whole: Range) -> Range:
    low, high = whole.joined(Range(0, 0))
    # Zero is exact at any scale, and so it does not count.
    used = np.flatnonzero(counts)
    centers, counts = _CENTERS[used].astype(np.float64), counts[used]
    counts = counts * ((np.abs(centers) > 1e-30) & (centers > low * 1.1) & (centers < high * 1.1))
    centers, lows, highs = centers.clip(low, high), low * _SHARES, high * _SHARES
    below = np.square((lows[:, None] - centers).clip(0)) @ counts
    above = np.square((centers - highs[:, None]).clip(0)) @ counts
    rounding = counts.sum() * np.square((highs - lows[:, None]) / 255) / 12
    errors = rounding + _CLIPPING_WEIGHT * (below[:, None] + above)
    i, j = np.unravel_index(errors.argmin(), errors.shape)
    return whole.within(Range(float(lows[i]), float(highs[j])))
