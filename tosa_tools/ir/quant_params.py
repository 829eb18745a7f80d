"""Says which real number each stored integer of a quantised tensor stands for."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tosa_tools.spec.types import Array, DType

# An INT32 tensor is scaled so that its largest value is near this, which leaves room to add.
INT32_STEPS = 1 << 28
# A float beyond this is a fill value, such as the padding of a max pool, and simply saturates.
INFINITE = 1e30


class Range(NamedTuple):
    """Represents a closed interval of real numbers. The default is unbounded."""

    low: float = -math.inf
    high: float = math.inf

    @staticmethod
    def of(data: Array) -> "Range":
        return Range(float(data.min()), float(data.max()))

    @staticmethod
    def of_finite(data: Array) -> "Range":
        """Return the range of the data without its NaNs, infinities and fill values."""
        if (whole := Range.of(data)).peak < INFINITE:
            return whole
        finite = data[np.abs(data.astype(np.float64)) < INFINITE]
        return Range.of(finite) if finite.size else Range(0, 0)

    @staticmethod
    def symmetric(peak: float) -> "Range":
        return Range(-peak, peak)

    @property
    def is_known(self) -> bool:
        return self.peak < INFINITE

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def within(self, other: "Range") -> "Range":
        """Clamp both ends into the other range."""
        return Range(*(min(max(end, other.low), other.high) for end in self))

    def joined(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True)
class QuantParams:
    """Holds the type, scale and zero point of a quantised tensor.

    real = (stored - zero_point) * scale * channel_scales[index along the last axis]
    """

    dtype: DType
    scale: float
    zero_point: int = 0
    channel_scales: tuple[float, ...] = ()  # Empty if one scale serves all channels.

    @property
    def scales(self) -> Array:
        """Return the whole scale, in a shape that broadcasts against the tensor."""
        return np.asarray(self.scale * np.array(self.channel_scales or 1.0))

    @property
    def range(self) -> Range:
        """Return the real numbers that the ends of the type stand for, at `scale`."""
        low, high = self.dtype.limits
        return Range((low - self.zero_point) * self.scale, (high - self.zero_point) * self.scale)

    def quantize(self, real: Array | float) -> Array:
        """Round to the nearest step, ties to even, and saturate."""
        return self.dtype.nearest(np.asarray(real, np.float64) / self.scales, self.zero_point)

    def dequantize(self, stored: Array) -> Array:
        return np.asarray((stored.astype(np.float64) - self.zero_point) * self.scales)

    def covers(self, wanted: Range) -> bool:
        """Return whether nothing in the range saturates by more than a step."""
        return self._steps_off(wanted) <= 1

    def holds_exactly(self, wanted: Range) -> bool:
        """Return whether the range is a single number that needs no rounding."""
        return wanted.low == wanted.high and self._steps_off(wanted) < 1e-3

    def _steps_off(self, wanted: Range) -> float:
        rounded = self.dequantize(self.quantize(np.array(wanted)))
        return float(np.abs(rounded - wanted).max() / self.scale)
