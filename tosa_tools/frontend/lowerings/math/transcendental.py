"""Lowers the functions that TOSA lacks, using EXP, LOG and polynomials.

Near 0, a difference of exponentials or the logarithm of nearly 1 loses all relative accuracy, so a
series is used there instead.
"""

import math
from collections.abc import Sequence

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor

_NOTE = "Approximated: the relative error in fp32 is below 1e-6."
# The coefficients of x^3, x^5 and so on. Atan and asin are minimax fits; the rest, Taylor series.
_ATAN_TO_ONE = (
    *(-0.33333167, 0.199941368, -0.14214206, 0.106789276),
    *(-0.0758055003, 0.0435531976, -0.0165809685, 0.00297453533),
)
_ASIN_TO_HALF = (0.166655632, 0.0754093603, 0.0400071553, 0.050010915)
_SINH_TO_HALF = (1 / 6, 1 / 120, 1 / 5040)
_ASINH_TO_THIRD = (-1 / 6, 3 / 40, -5 / 112, 35 / 1152, -63 / 2816)
_ATANH_TO_QUARTER = (1 / 3, 1 / 5, 1 / 7, 1 / 9)
# From here on, adding 1 to the square changes nothing, and the square may overflow.
_HUGE = 2.0**16


def _polynomial(x: Tensor, factors: Sequence[float]) -> Tensor:
    """Evaluate 1 + factors[0] x + factors[1] x^2 and so on."""
    total = x * factors[-1]
    for factor in reversed(factors[:-1]):
        total = (total + factor) * x
    return total + 1


def _odd_series(x: Tensor, factors: Sequence[float]) -> Tensor:
    return x * _polynomial(x * x, factors)


@lowering("Tan", precise=True, note="SIN over COS, so as accurate as the device makes those.")
def tan(x: Tensor) -> Tensor:
    return t.apply("SIN", x) / t.apply("COS", x)


@lowering("Atan", precise=True, note=_NOTE)
def atan(x: Tensor) -> Tensor:
    far = t.absolute(x) > 1
    angle = _odd_series(t.where(far, t.apply("RECIPROCAL", x), x), _ATAN_TO_ONE)
    right_angle = t.where(x < 0, t.constant(-math.pi / 2, x.dtype), math.pi / 2)
    return t.where(far, right_angle - angle, angle)


def _arcsine_parts(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mask |x| > 0.5, and an angle: acos(|x|) / 2 in the mask, and asin(x) outside."""
    size = t.absolute(x)
    far = size > 0.5
    return far, _odd_series(t.where(far, t.sqrt(0.5 - size * 0.5), x), _ASIN_TO_HALF)


@lowering("Asin", precise=True, note=_NOTE)
def asin(x: Tensor) -> Tensor:
    far, angle = _arcsine_parts(x)
    rest = math.pi / 2 - angle * 2
    return t.where(far, t.where(x < 0, -rest, rest), angle)


@lowering("Acos", precise=True, note=_NOTE)
def acos(x: Tensor) -> Tensor:
    far, angle = _arcsine_parts(x)
    twice = angle * 2
    return t.where(far, t.where(x < 0, math.pi - twice, twice), math.pi / 2 - angle)


def _half_exponentials(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return exp(x / 2) and exp(-x / 2), since exp(x) overflows before sinh and cosh do."""
    rising = t.apply("EXP", x * 0.5)
    return rising, t.apply("RECIPROCAL", rising)


@lowering("Sinh", precise=True, note=_NOTE)
def sinh(x: Tensor) -> Tensor:
    rising, falling = _half_exponentials(x)
    far = (rising - falling) * ((rising + falling) * 0.5)
    return t.where(t.absolute(x) < 0.5, _odd_series(x, _SINH_TO_HALF), far)


@lowering("Cosh", precise=True, note=_NOTE)
def cosh(x: Tensor) -> Tensor:
    rising, falling = _half_exponentials(x)
    gap = rising - falling
    return gap * 0.5 * gap + 1


@lowering("Asinh", precise=True, note=_NOTE)
def asinh(x: Tensor) -> Tensor:
    size = t.absolute(x)
    middle = t.apply("LOG", size + t.sqrt(x * x + 1))
    far = t.where(size > _HUGE, t.apply("LOG", size) + math.log(2), middle)
    return t.where(size < 1 / 3, _odd_series(x, _ASINH_TO_THIRD), t.where(x < 0, -far, far))


@lowering("Acosh", precise=True, note=_NOTE)
def acosh(x: Tensor) -> Tensor:
    return asinh(t.sqrt((x - 1) * 0.5)) * 2


@lowering("Atanh", precise=True, note=_NOTE)
def atanh(x: Tensor) -> Tensor:
    far = t.apply("LOG", (1 + x) / (1 - x)) * 0.5
    return t.where(t.absolute(x) < 0.25, _odd_series(x, _ATANH_TO_QUARTER), far)


@lowering("Log1p", precise=True, note=_NOTE)
def log1p(x: Tensor) -> Tensor:
    ratio = t.apply("RECIPROCAL", x * 0.5 + 1) * x  # The result is 2 atanh(ratio / 2).
    near = _odd_series(ratio, [c / 4**n for n, c in enumerate(_ATANH_TO_QUARTER, 1)])
    return t.where(t.absolute(x) < 0.4, near, t.apply("LOG", x + 1))


@lowering("Expm1", precise=True, note=_NOTE)
def expm1(x: Tensor) -> Tensor:
    near = x * _polynomial(x, [1 / math.factorial(n) for n in range(2, 8)])
    return t.where(t.absolute(x) < 0.4, near, t.apply("EXP", x) - 1)
