"""Implements elementwise arithmetic, logic, shifts and comparisons."""

import numpy as np

from tosa_tools.executor.kernels.common import (
    clip,
    extremum,
    in_fp32,
    integer,
    magnitude,
    require_fit,
    require_within,
)
from tosa_tools.executor.kernels.registry import Kernel, kernel, unpredictable
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array, DType

_PLAIN: dict[str, Kernel] = {
    "BITWISE_AND": np.bitwise_and,
    "BITWISE_NOT": np.invert,
    "BITWISE_OR": np.bitwise_or,
    "BITWISE_XOR": np.bitwise_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_NOT": np.logical_not,
    "LOGICAL_OR": np.logical_or,
    "LOGICAL_XOR": np.logical_xor,
    "SELECT": np.where,
}
# Below this size, computing in int64 is cheaper than the range checks that would avoid it.
_SMALL = 2048


@kernel(*_PLAIN)
def _plain(operator: Operator) -> Kernel:
    return in_fp32(operator, _PLAIN[operator.kind])


@kernel("ADD", "SUB")
def _add_or_subtract(operator: Operator) -> Kernel:
    combine: np.ufunc = np.add if operator.kind == "ADD" else np.subtract
    if operator.output.dtype.is_float:
        return in_fp32(operator, combine)

    def checked(a: Array, b: Array) -> Array:
        result: Array = combine(a, b)
        if result.size < _SMALL or magnitude(a) + magnitude(b) >= 1 << 31:
            exact = combine(a, b, dtype=np.int64)
            if np.count_nonzero(exact != result):
                require_fit(exact, DType.INT32, "a result")
        return result

    return checked


@kernel("MUL")
def _multiply(operator: Operator) -> Kernel:
    if operator.output.dtype.is_float:
        return in_fp32(operator, np.multiply)
    if not (shift := integer(operator, 2)):
        return lambda a, b: np.multiply(a, b, dtype=np.int32)  # The low 32 bits, by definition.

    def shifted(a: Array, b: Array) -> Array:
        product: Array = np.multiply(a, b, dtype=np.int64)
        # Rounding in two steps cannot overflow, even for a shift of 63.
        product >>= shift - 1
        product += 1
        product >>= 1
        require_fit(product, DType.INT32, "a shifted product")
        return product.astype(np.int32)

    return shifted


@kernel("INTDIV")
def _divide(operator: Operator) -> Kernel:
    def run(a: Array, b: Array) -> Array:
        if not b.all():
            raise unpredictable("a divisor is 0")
        # No quotient of 32-bit integers is so near a whole number that fp64 rounds it to one.
        quotient: Array = np.divide(a, b, dtype=np.float64).astype(np.int64)
        require_fit(quotient, DType.INT32, "a quotient")
        return quotient.astype(np.int32)

    return run


@kernel("POW")
def _power(operator: Operator) -> Kernel:
    def run(base: Array, exponent: Array) -> Array:
        if not (np.isfinite(base).all() and np.isfinite(exponent).all()):
            raise unpredictable("a base or an exponent is infinite or NaN")
        if (lowest := base.min()) < 0:
            raise unpredictable(f"a base is {lowest}, but must not be negative")
        if lowest == 0 and ((base == 0) & (exponent <= 0)).any():
            raise unpredictable("a base is 0 and its exponent is not positive")
        result: Array = np.power(base, exponent)
        return result

    return in_fp32(operator, run)


@kernel("MAXIMUM", "MINIMUM")
def _larger_or_smaller(operator: Operator) -> Kernel:
    return in_fp32(operator, extremum(operator, operator.kind == "MAXIMUM"))


def _require_negatable(x: Array) -> Array:
    if x.min() == DType.INT32.limits[0]:
        raise unpredictable(f"an input is {x.min()}, whose negation overflows INT32")
    return x


@kernel("ABS")
def _absolute(operator: Operator) -> Kernel:
    if operator.output.dtype.is_float:
        return in_fp32(operator, np.abs)
    return lambda x: np.abs(_require_negatable(x))


@kernel("NEGATE")
def _negate(operator: Operator) -> Kernel:
    dtype = operator.output.dtype
    if dtype.is_float:
        return in_fp32(operator, np.negative)
    if dtype is DType.INT32:
        return lambda x: np.negative(_require_negatable(x))
    offset = np.int32(integer(operator, 1) + integer(operator, 2))
    return lambda x: clip(offset - x, *dtype.limits).astype(dtype.numpy)


@kernel("CLZ")
def _leading_zeros(operator: Operator) -> Kernel:
    return lambda x: (32 - np.frexp(x.view(np.uint32).astype(np.float64))[1]).astype(np.int32)


def _logical_right_shift(x: Array, amount: Array) -> Array:
    unsigned = f"u{x.itemsize}"
    shifted: Array = x.view(unsigned) >> amount.view(unsigned)
    return shifted.view(x.dtype)


def _rounding_right_shift(x: Array, amount: Array) -> Array:
    last_bit_out = (x >> np.maximum(amount - 1, 0)) & (amount > 0)
    result: Array = (x >> amount) + last_bit_out
    return result


_SHIFTS: dict[str, Kernel] = {
    "ARITHMETIC_RIGHT_SHIFT": np.right_shift,
    "LOGICAL_LEFT_SHIFT": np.left_shift,
    "LOGICAL_RIGHT_SHIFT": _logical_right_shift,
}


@kernel(*_SHIFTS)
def _shift(operator: Operator) -> Kernel:
    shift: Kernel = _SHIFTS[operator.kind]
    if operator.attributes.get("round"):
        shift = _rounding_right_shift
    highest = operator.output.dtype.bits - 1

    def run(x: Array, amount: Array) -> Array:
        require_within(amount, 0, highest, "a shift")
        result: Array = shift(x, amount)
        return result

    return run
