"""Scales a result, and takes it through the zero point, the clamp and the table."""

from typing import Any

import numpy as np

from tosa_tools.devices.ethos_u.simulator.commands import Output, Rounding, Scale
from tosa_tools.devices.ethos_u.simulator.traps import unknown
from tosa_tools.spec.types import Array

_SAFE = 1 << 62  # The sum of two smaller numbers fits int64.
_FRACTION_BITS = 7  # Of an index into a table of 16 bits.


def peak(values: Array) -> int:
    return max(int(values.max()), -int(values.min()))


def require_bits(values: Array, bits: int, what: str) -> None:
    if values.min() < -(1 << bits - 1) or values.max() >= 1 << bits - 1:
        raise unknown(f"has {what} that overflows {bits} bits")


def scaled(values: Array, scale: Scale) -> Array:
    """Return the exact result, but saturated at 2**62, which is beyond every type."""
    multiplier, shift = scale.multiplier, scale.shift
    largest, longest = (x if isinstance(x, int) else int(x.max()) for x in (multiplier, shift))
    if not isinstance(multiplier, int) or multiplier != 1:
        if peak(values) * largest >= _SAFE:  # A product can need 72 bits.
            return _rounded_slowly(values.astype(object) * multiplier, scale)
        values = values * multiplier
    if longest == 63:
        return _rounded_slowly(values.astype(object), scale)
    return _rounded(values, scale) if longest else values


def _rounded_slowly(products: Array, scale: Scale) -> Array:
    return np.asarray(np.clip(_rounded(products, scale), -_SAFE, _SAFE), np.int64)


def _rounded(products: Array, scale: Scale) -> Array:
    shift: Any = scale.shift
    half = (1 << np.maximum(shift, 1) - 1) * (shift > 0) if np.ndim(shift) else 1 << shift >> 1
    added: Any = half
    match scale.rounding:
        case Rounding.DOUBLE | Rounding.DOUBLE_ASYMMETRIC:
            second = (shift > 31 - scale.double_shift) * (1 << 30 - scale.double_shift)
            added = half + second
            if scale.rounding is Rounding.DOUBLE and np.any(second):
                added = np.where(products < 0, half - second, added)
        case Rounding.SYMMETRIC:
            added = half - (products < 0) * (shift > 0)
        case Rounding.TO_ZERO:
            added = (products < 0) * (half - (shift > 0) + half)
        case Rounding.DOWN:
            added = 0
    result: Array = products + added
    result >>= shift
    return result


def finished(values: Array, output: Output, table: bytes) -> Array:
    """Return the values as they are stored, though still as int64."""
    clamped = output.table.index_dtype if output.table else output.dtype
    if output.zero_point:
        values = values + output.zero_point
    if output.bounds:
        values = np.maximum(values, output.bounds[0])
        np.minimum(values, output.bounds[1], out=values)
    elif clamped.itemsize < 4:
        values = values.astype(clamped).astype(np.int64)
    elif clamped.kind == "u":
        require_bits(values - (1 << 31), 32, "a result")
    else:
        require_bits(values, min(8 * clamped.itemsize, 48), "a result")
    if output.table:
        values = _looked_up(values - np.iinfo(clamped).min, clamped, output.dtype, table)
    if output.reversed_axis is not None:
        values = np.flip(values, output.reversed_axis)
    return values.transpose(output.axes)


def _looked_up(
    indices: Array, index_dtype: np.dtype[Any], dtype: np.dtype[Any], table: bytes
) -> Array:
    if index_dtype.itemsize == 1:
        return np.frombuffer(table, dtype).astype(np.int64).take(indices)
    bases, slopes = np.frombuffer(table, "<i2").astype(np.int64).reshape(-1, 2).T
    pair, fraction = indices >> _FRACTION_BITS, indices & (1 << _FRACTION_BITS) - 1
    wide: Array = (bases.take(pair) << _FRACTION_BITS) + slopes.take(pair) * fraction
    if dtype.itemsize == 4:
        return wide
    narrow = wide + (1 << _FRACTION_BITS - 1) >> _FRACTION_BITS
    require_bits(narrow, 16, "a table's result")
    return narrow
