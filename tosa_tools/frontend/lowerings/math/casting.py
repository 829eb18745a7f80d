"""Lowers Cast, CastLike and BitCast."""

from typing import Any

import ml_dtypes
import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.reading.loading import numpy_dtype
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.spec.types import is_float


@lowering("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(x, numpy_dtype(to), saturate, round_mode)


@lowering("CastLike", takes_stored=True)
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(x, like.dtype, saturate, round_mode)


def _cast(x: Tensor, dtype: np.dtype[Any], saturate: int, round_mode: str) -> Tensor:
    if x.dtype == dtype:
        return x
    if "O" in (x.dtype.kind, dtype.kind):
        raise Unsupported("TOSA has no strings")
    if "e8m0" in dtype.name:  # The one type that round_mode applies to.
        raise Unsupported(f"TOSA 1.0 cannot round {round_mode} to {dtype}")
    if saturate and is_float(dtype) and dtype.itemsize == 1:
        largest = float(ml_dtypes.finfo(dtype).max)
        x = t.clamp(t.cast(x, np.float32), -largest, largest)
    if x.dtype == np.float64 and is_float(dtype) and x.source is not None:
        t.facts().rounded.add(x.source)
    return t.cast_weights(x, dtype)


@lowering(
    "BitCast",
    note="At run time, not from a float or between 64-bit types. A NaN loses its payload.",
)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = numpy_dtype(to)
    for each in (x.dtype, dtype):
        t.storage_type(each)  # Refuses the types of less than a byte.
    require(x.dtype.itemsize == dtype.itemsize, f"{x.dtype} and {dtype} differ in width")
    if x.data is not None:
        return t.constant(x.data.view(dtype))
    if x.dtype == dtype:
        return x
    if x.is_float or dtype.itemsize == 8:
        raise Unsupported(f"TOSA cannot see all the bits of {x.dtype} at run time")
    if not is_float(dtype):
        return t.cast(x, dtype) if dtype.itemsize < 4 else t.wrap(x.value, dtype)
    bits = t.cast(x, np.int32) if dtype.itemsize < 4 else t.wrap(x.value, np.int32)
    if dtype.itemsize == 1:
        return t.take(t.constant(np.arange(256, dtype=np.uint8).view(dtype)), bits & 255, 0)
    return _float_from_bits(bits, dtype)


def _float_from_bits(bits: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """Compute the float that has these bits.

    The sign and the exponent look up a power of two, and the fraction scales it.
    """
    width, unsigned = ml_dtypes.finfo(dtype).nmant, f"u{dtype.itemsize}"
    count = 1 << (8 * dtype.itemsize - width)
    powers = (np.arange(count) << width).astype(unsigned).view(dtype).astype(np.float32)
    smallest = np.copysign(powers[1], powers)
    fraction = bits & ((1 << width) - 1)
    row = (bits - fraction) / (1 << width) & (count - 1)
    power = t.take(t.constant(np.where(powers == 0, smallest, powers)), row, 0)
    leading = t.take(t.constant(powers != 0, np.float32), row, 0)
    value = (t.cast(fraction, np.float32) * 2.0**-width + leading) * power
    is_nan = t.equal(t.absolute(power), np.inf) & (fraction > 0)
    return t.cast(t.where(is_nan, np.nan, value), dtype)
