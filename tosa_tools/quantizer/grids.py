"""Integer grids: which real number each stored integer stands for."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tosa_tools.errors import TosaToolsError
from tosa_tools.ir.graph import Value
from tosa_tools.spec.types import Array, DType

# A wide tensor is INT32 with its largest possible value near this, which leaves room to add.
WIDE_REACH = 1 << 28
# A float beyond this is a filler, such as the padding of a max pool, and simply saturates.
INFINITE = 1e30


class NotInteger(TosaToolsError):
    """Something has no integer form. `value` is the float value that it concerns."""

    def __init__(self, reason: str, hint: str | None = None) -> None:
        super().__init__(reason)
        self.hint = hint
        self.value: Value | None = None

    @staticmethod
    def of_unknown_range(what: str = "its float data") -> "NotInteger":
        hint = "measure it with --quantize int8 or int16, and --calibration DATA"
        return NotInteger(f"the range of {what} is not known", hint)

    def at(self, value: Value) -> "NotInteger":
        self.value = self.value or value
        return self


class Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    @staticmethod
    def of(data: Array) -> "Range":
        return Range(float(data.min()), float(data.max()))

    @staticmethod
    def of_finite(data: Array) -> "Range":
        if (whole := Range.of(data)).peak < INFINITE:
            return whole
        finite = data[np.abs(data.astype(np.float64)) < INFINITE]
        return Range.of(finite) if finite.size else Range(0, 0)

    @property
    def is_known(self) -> bool:
        return self.peak < INFINITE

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def within(self, other: "Range") -> "Range":
        """Both ends, clamped into the other range."""
        return Range(*(min(max(end, other.low), other.high) for end in self))

    def joined(self, other: "Range") -> "Range":
        return Range(min(self.low, other.low), max(self.high, other.high))

    def known(self) -> "Range":
        if not self.is_known:
            raise NotInteger.of_unknown_range()
        return self


@dataclass(frozen=True)
class Grid:
    """real = (stored - zero_point) * scale"""

    dtype: DType
    scale: float
    zero_point: int = 0

    @staticmethod
    def covering(wanted: Range, dtype: DType) -> "Grid":
        """Zero is exact on it. Only INT8 has a zero point in TOSA."""
        low, high = wanted.known().joined(Range(0, 0))
        if dtype is not DType.INT8:
            return Grid(dtype, (wanted.peak or 1) / min(dtype.limits[1], WIDE_REACH))
        scale = (high - low or 1) / 255
        return Grid(dtype, scale, round(-low / scale) - 128)

    @property
    def range(self) -> Range:
        return Range(*((end - self.zero_point) * self.scale for end in self.dtype.limits))

    def holds(self, wanted: Range, exactly: bool = False) -> bool:
        """Whether nothing in the range saturates; or `exactly`, whether it is one of the steps."""
        error = np.abs(self.read(self.store(np.array(wanted))) - wanted).max() / self.scale
        return bool(error < 1e-3 and wanted.low == wanted.high if exactly else error <= 1)

    def store(self, real: Array | float) -> Array:
        return self.dtype.nearest(np.asarray(real, np.float64) / self.scale, self.zero_point)

    def read(self, stored: Array) -> Array:
        return np.asarray((stored.astype(np.float64) - self.zero_point) * self.scale)


def power_of_two_above(number: float) -> float:
    """The smallest one that is not below it, but for rounding noise."""
    return float(2.0 ** math.ceil(math.log2(number) - 1e-9)) if number > 0 else 1.0
