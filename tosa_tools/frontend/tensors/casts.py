"""Converts between element types, following ONNX's rules."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tosa_tools.frontend.errors import Unsupported
from tosa_tools.frontend.tensors.core import (
    MAX_RANK,
    Tensor,
    builder,
    computed,
    constant,
    storage_offset,
    storage_type,
    wrap,
)
from tosa_tools.ir.builder import filled
from tosa_tools.ir.graph import Value
from tosa_tools.spec.types import DType, is_float


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Cast as ONNX does: floats truncate towards zero, integers wrap, and non-zero is true."""
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if x.data is not None:
        return constant(x.data, dtype)
    if np.uint32 in (x.dtype, dtype):
        raise Unsupported("uint32 can be moved, but not computed with: TOSA has only signed INT32")
    value = x.value if x.rank <= MAX_RANK else x.reshape(-1).value
    convert = _from_float if x.is_float else _from_integer
    # Only a cast between a float and an integer can give a value that 32 bits do not hold.
    as_tensor = wrap if x.is_float == is_float(dtype) else computed
    return as_tensor(convert(value, x.dtype, dtype), dtype).reshape(*x.shape)


def widen(x: Tensor) -> Tensor:
    """Convert small integers to int32, the integer type that TOSA's arithmetic takes."""
    small = x.dtype.kind in "iu" and (x.dtype.itemsize < 4 or x.dtype == np.uint32)
    return cast(x, np.int32) if small else x


def _from_integer(value: Value, source: np.dtype[Any], target: np.dtype[Any]) -> Value:
    build, stored = builder(), storage_type(target)
    if source.itemsize >= 4 and storage_offset(target):
        # Subtracting the storage offset could overflow INT32, so wrap first and flip the top bit.
        top_bit = filled(-storage_offset(target), stored, value.rank)
        return build.emit("BITWISE_XOR", build.cast(value, stored), top_bit)
    # Change from the source's storage offset to the target's. Floats and bool have none.
    if shift := storage_offset(source) - storage_offset(target):
        value = build.cast(value, DType.INT32)
        value = build.emit("ADD", value, filled(shift, DType.INT32, value.rank))
    if not stored.is_float:
        return build.cast(value, stored)
    if value.dtype is DType.BOOL:
        return _select_one_or_zero(value, stored)
    return _between_floats(build.cast(value, _computable(stored)), stored)


def _select_one_or_zero(truth: Value, stored: DType) -> Value:
    one, zero = (filled(number, _computable(stored), truth.rank) for number in (1, 0))
    return _between_floats(builder().emit("SELECT", truth, one, zero), stored)


def _from_float(value: Value, source: np.dtype[Any], target: np.dtype[Any]) -> Value:
    build = builder()
    if is_float(target):
        return _between_floats(value, storage_type(target))
    value = build.cast(value, _computable(value.dtype))
    zero = filled(0, value.dtype, value.rank)
    if target.kind == "b":
        return build.emit("LOGICAL_NOT", build.emit("EQUAL", value, zero))
    if not value.made_by("FLOOR", "CEIL"):  # CAST rounds to nearest.
        positive = build.emit("GREATER", value, zero)
        value = build.emit(
            "SELECT", positive, build.emit("FLOOR", value), build.emit("CEIL", value)
        )
    return _from_integer(build.cast(value, DType.INT32), np.dtype(np.int32), target)


def _computable(dtype: DType) -> DType:
    return DType.FP32 if dtype.bits == 8 else dtype


def _between_floats(value: Value, stored: DType) -> Value:
    if value.dtype is not stored and value.dtype.bits == stored.bits:
        value = builder().cast(value, DType.FP32)
    return builder().cast(value, stored)
