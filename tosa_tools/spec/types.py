"""Defines TOSA's element types, and the numpy type that holds each."""

from enum import StrEnum
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


class DType(StrEnum):
    UNKNOWN = "UNKNOWN"
    BOOL = "BOOL"
    INT4 = "INT4"
    INT8 = "INT8"
    INT16 = "INT16"
    INT32 = "INT32"
    INT48 = "INT48"
    FP32 = "FP32"
    FP16 = "FP16"
    BF16 = "BF16"
    FP8E4M3 = "FP8E4M3"
    FP8E5M2 = "FP8E5M2"
    SHAPE = "SHAPE"

    @property
    def numpy(self) -> np.dtype[Any]:
        return _NUMPY[self]

    @cached_property
    def bits(self) -> int:
        """Return the bits of one stored element."""
        return _ODD_WIDTHS.get(self) or 8 * _NUMPY[self].itemsize

    @property
    def is_float(self) -> bool:
        return self in _FLOATS

    @property
    def is_integer(self) -> bool:
        return self in _INTEGERS

    @cached_property
    def limits(self) -> tuple[int, int]:
        """Return the lowest and highest value of an integer type."""
        half = 1 << (self.bits - 1)
        return -half, half - 1

    def nearest(self, steps: Array, zero_point: int) -> Array:
        """Round `steps` to the nearest integers, add the zero point and saturate to this type."""
        # float32 would round INT32's highest value up, to one that wraps.
        stored = np.rint(np.where(np.isnan(steps), 0, steps)).astype(np.float64) + zero_point
        return np.asarray(stored.clip(*map(float, self.limits)), self.numpy)

    def byte_size(self, count: int) -> int:
        return (count * self.bits + 7) // 8

    @staticmethod
    def of(dtype: np.dtype[Any]) -> "DType":
        return _FROM_NUMPY[dtype]


_NUMPY: dict[DType, np.dtype[Any]] = {
    DType.UNKNOWN: np.dtype(np.uint8),
    DType.BOOL: np.dtype(np.bool_),
    DType.INT4: np.dtype(np.int8),
    DType.INT8: np.dtype(np.int8),
    DType.INT16: np.dtype(np.int16),
    DType.INT32: np.dtype(np.int32),
    DType.SHAPE: np.dtype(np.int64),
    DType.INT48: np.dtype(np.int64),
    DType.FP32: np.dtype(np.float32),
    DType.FP16: np.dtype(np.float16),
    DType.BF16: np.dtype(ml_dtypes.bfloat16),
    DType.FP8E4M3: np.dtype(ml_dtypes.float8_e4m3fn),
    DType.FP8E5M2: np.dtype(ml_dtypes.float8_e5m2),
}
# Where two types share a numpy type, the later one above wins.
_FROM_NUMPY = {held: dtype for dtype, held in _NUMPY.items() if dtype is not DType.UNKNOWN}
_ODD_WIDTHS = {DType.INT4: 4, DType.INT48: 48}
_INTEGERS = frozenset({DType.INT4, DType.INT8, DType.INT16, DType.INT32, DType.INT48})
_FLOATS = frozenset({DType.FP32, DType.FP16, DType.BF16, DType.FP8E4M3, DType.FP8E5M2})


def is_float(dtype: np.dtype[Any]) -> bool:
    """Return whether a dtype is a float, including those of ml_dtypes, whose `kind` is 'V'."""
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def lost_by_cast(given: Array, result: Array) -> Array:
    """Return a mask of the values that a cast changed by more than the rounding of a float."""
    if is_float(result.dtype):
        return np.asarray(
            (np.isnan(given) != np.isnan(result)) | (np.isinf(given) != np.isinf(result))
        )
    return np.asarray(given != result)


def format_scalar(value: Any) -> str:
    """Return the shortest text that reads back as the same bits."""
    scalar = np.asarray(value)
    if not is_float(scalar.dtype):
        return str(scalar.item()).lower()
    exact = float(scalar)
    with np.errstate(over="ignore"):
        for digits in range(1, 17):
            short = float(f"{exact:.{digits}g}")
            if float(np.asarray(short).astype(scalar.dtype)) == exact:
                return repr(exact if exact.is_integer() and abs(exact) < 1e6 else short)
    return repr(exact)
