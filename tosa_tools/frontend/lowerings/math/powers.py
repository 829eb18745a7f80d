"""Lowers Pow and Sqrt. TOSA's POW is unpredictable for a negative base, infinity and NaN."""

import math

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported
from tosa_tools.frontend.facts import Range
from tosa_tools.frontend.lowerings.math.formulas import correcting, with_result_range
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor

_LARGEST_MULTIPLIED = 32


@lowering("Sqrt")
def sqrt(node: Node, x: Tensor) -> Tensor:
    root = t.sqrt(x)
    if root.data is not None or not node.feeds_discontinuous_op:
        return root
    with correcting():  # A consumer such as Floor needs whole roots exact.
        nearest = t.apply("FLOOR", root + 0.5)
        return t.where(t.equal(nearest * nearest, x), nearest, root)


@lowering(
    "Pow",
    since=7,
    precise=True,
    note="A constant exponent becomes products and roots, or else exp(y log x), whose relative "
    "error is up to 2e-7 (1 + |y log x|).",
)
def pow_(base: Tensor, exponent: Tensor) -> Tensor:
    if base.data is not None and exponent.data is not None:
        exact = not (base.is_float or exponent.is_float) and (exponent.data >= 0).all()
        data = base.data if exact else base.data.astype(np.float64)
        return t.constant(np.power(data, exponent.data.astype(data.dtype)), base.dtype)
    if (
        exponent.data is not None
        and exponent.size
        and (exponent.data == exponent.data.flat[0]).all()
    ):
        number = float(exponent.data.flat[0])
        if base.is_float or (number.is_integer() and number >= 0):
            if number % 1 and t.stays_float():  # Any other negative base gives NaN.
                base = t.where(t.equal(base, -math.inf), math.inf, base)
            return t.broadcast_to(
                power(base, number), t.broadcast_shape(base.shape, exponent.shape)
            )
    if base.is_float:
        return _float_power(base, t.cast(exponent, base.dtype))
    return with_result_range(_power_of_integers, [base, exponent], _power_range)


def _power_range(base: Range, exponent: Range) -> Range:
    size = max(-base[0], base[1], 1.0)
    highest = float(np.float64(size) ** max(exponent[1], 0))
    return (-highest if base[0] < 0 else 0), highest


def _power_of_integers(base: Tensor, exponent: Tensor) -> Tensor:
    if not exponent.is_float:
        return _integer_power(base, exponent)
    # A whole exponent must give the exact result, which fp32 cannot promise.
    whole = t.equal(t.apply("FLOOR", exponent), exponent)
    rough = _float_power(t.cast(base, np.float32), exponent)
    exact_power = _integer_power(base, t.cast(exponent, base.dtype))
    return t.where(whole, exact_power, t.cast(rough, base.dtype))


def power(x: Tensor, exponent: float, *, signed: bool = True) -> Tensor:
    """Raise `x` to a constant power. Pass `signed=False` if `x` is known never to be negative."""
    if exponent == 0:
        return t.full(x.shape, 1, x.dtype)
    if exponent == -0.5:
        return t.apply("RSQRT", x)
    if exponent == -0.75 and not signed:
        root = t.apply("RSQRT", x)
        return root * t.apply("RSQRT", t.apply("RECIPROCAL", root))
    if x.is_float and not (abs(exponent) <= _LARGEST_MULTIPLIED and (2 * exponent) % 1 == 0):
        if not math.isfinite(exponent) or (signed and exponent % 1 == 0):
            return _float_power(x, t.constant(exponent, x.dtype))
        # Unlike POW, LOG is defined everywhere: NaN below 0, and the limits at 0 and infinity.
        return t.apply("EXP", t.apply("LOG", x) * exponent)
    if exponent < 0:
        return power(t.apply("RECIPROCAL", x), -exponent)
    if exponent % 1:
        return t.sqrt(x) if exponent == 0.5 else power(x, exponent - 0.5) * t.sqrt(x)
    if exponent == 1:
        return x
    if exponent >= 2**31:
        raise Unsupported(f"an integer to the power {exponent} cannot fit INT32")
    half = power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _float_power(base: Tensor, exponent: Tensor) -> Tensor:
    """Raise floats to a power, with IEEE 754's results in the special cases.

    POW is given only operands for which it is defined.
    """
    size, infinity = t.absolute(base), float("inf")
    regular = (size > 0) & (size < infinity) & (t.absolute(exponent) < infinity)
    operands = [t.where(regular, size, 1), t.where(t.absolute(exponent) < infinity, exponent, 1)]
    limit = t.apply("EXP", t.apply("LOG", size) * exponent)
    result = t.where(regular, t.elementwise("POW", np.power, operands), limit)
    whole = t.equal(t.apply("FLOOR", exponent), exponent)
    odd = whole & (t.apply("FLOOR", exponent * 0.5) < exponent * 0.5)
    of_negative = t.where(whole | ~regular, t.where(odd, -result, result), float("nan"))
    negative = (base < 0) | (t.apply("RECIPROCAL", base) < 0)  # -0 too.
    result = t.where(negative, of_negative, result)
    unit = t.equal(base, 1) | (t.equal(base, -1) & whole & ~odd)  # Infinity counts as even.
    return t.where(t.equal(exponent, 0) | unit, 1, result)


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """Raise integers to a power by square-and-multiply.

    Five bits cover every exponent whose result can fit 32 bits.
    """
    # A larger exponent matters only for -1, 0 and 1, and then only by whether it is odd.
    size = t.absolute(exponent)
    size = t.where(size > 31, (size & 1) + 30, size)
    result, square = t.full((), 1, base.dtype), base
    for bit in range(5):
        result, square = t.where((size & (1 << bit)) > 0, result * square, result), square * square
    return t.where((exponent < 0) & (t.absolute(base) > 1), 0, result)
