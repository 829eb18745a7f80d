"""Lowers Mod."""

import math
from functools import partial

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.facts import Range
from tosa_tools.frontend.lowerings.math.formulas import with_result_range
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.bounds import Interval

_SPLITTER = 2**12 + 1  # Veltkamp's factor, which splits a float32 into two halves of 12 bits.


@lowering(
    "Mod",
    note="Floats: within 1 ulp of the divisor, for quotients up to 2^44. "
    "In a quantised model, within 1 ulp of the dividend.",
)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    require(fmod in (0, 1), "fmod must be 0 or 1")
    if a.data is not None and b.data is not None:
        require(a.is_float or b.data.all(), "an integer is divided by zero")
        return t.constant((np.fmod if fmod else np.mod)(a.data, b.data), a.dtype)
    result_range = partial(_remainder_range, fmod=fmod, step=0 if a.is_float else 1)
    return with_result_range(partial(_remainder, fmod=fmod), t.alike(a, b), result_range)


def _remainder(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    rest = _float_remainder(a, b) if a.is_float else a - a / b * b
    if not fmod:  # Then the result takes the divisor's sign.
        rest += t.where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), b, 0)
    if not a.is_float and a.source is not None and b.data is not None and rest.source is not None:
        divisors = int(b.data.min()), int(b.data.max())
        for bounds in (t.facts().any_input, t.facts().declared_input):  # It is often an index.
            ends = _remainder_range(bounds[a.source], divisors, fmod=fmod, step=1)
            bounds.assume(rest.source, Interval(*map(int, ends)))
    return rest


def _remainder_range(a: Range, b: Range, *, fmod: int, step: int) -> Range:
    """`step` is the least by which a remainder is smaller than its divisor."""
    if not fmod:
        return min(b[0] + step, 0), max(b[1] - step, 0)
    most = max(-b[0], b[1], step) - step
    return max(min(a[0], 0), -most), min(max(a[1], 0), most)


def _float_remainder(a: Tensor, b: Tensor) -> Tensor:
    dividend, divisor = t.absolute(a), t.absolute(b)
    # A product with a power of two is exact. Integer forms round far more than the product does.
    is_power_of_two = divisor.data is not None and (np.frexp(divisor.data)[0] == 0.5).all()
    if is_power_of_two or not t.stays_float():
        rest = dividend - t.apply("FLOOR", dividend / divisor) * divisor
    else:  # A quotient has only 24 bits, so what a large one leaves is divided again.
        rest = _less_whole_multiple(_less_whole_multiple(dividend, divisor), divisor)
    # The rounded quotient can be one off, either way.
    rest = t.where(rest < 0, rest + divisor, t.where(rest >= divisor, rest - divisor, rest))
    rest = t.where(t.equal(divisor, math.inf) & (dividend < math.inf), dividend, rest)
    return t.where(a < 0, -rest, rest)


def _less_whole_multiple(x: Tensor, divisor: Tensor) -> Tensor:
    """Subtract floor(x / divisor) times the divisor, and that product's rounding error (Dekker)."""
    quotient = t.apply("FLOOR", x / divisor)
    product = quotient * divisor
    (a, b), (c, d) = _halves(quotient), _halves(divisor)
    error = a * c - product + a * d + b * c + b * d
    # Splitting overflows near the largest float.
    return x - product - t.where(t.absolute(error) < math.inf, error, 0)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    scaled = x * _SPLITTER
    upper = scaled - (scaled - x)
    return upper, x - upper
