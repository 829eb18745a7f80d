"""Lowers elementwise arithmetic, and the functions that map directly to a TOSA operator."""

import math
from functools import reduce

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.noise import has_noise_as_factor


@lowering("Add", since=7)
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@lowering("Sub", since=7)
def sub(a: Tensor, b: Tensor) -> Tensor:
    return a - b


@lowering("Mul", since=7)
def mul(a: Tensor, b: Tensor) -> Tensor:
    for x, factor in ((a, b), (b, a)):
        is_zero = factor.source is None and x.source and not factor.known("a factor").any()
        if is_zero and x.source and has_noise_as_factor(x.source):
            return t.full(t.broadcast_shape(a.shape, b.shape), 0, t.alike(a, b)[0].dtype)
    return a * b


@lowering("Div", since=7, note="Floats multiply by the reciprocal: up to 1.5 ulp of error.")
def div(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return divide_for_rounding(a, b) if node.feeds_discontinuous_op else a / b


def divide_for_rounding(a: Tensor, b: Tensor) -> Tensor:
    """Divide so that multiples of 0.5 are exact, as Floor needs. 41 * (1 / 41) falls short of 1."""
    quotient = a / b
    if not a.is_float or quotient.data is not None:
        return quotient
    nearest = t.apply("FLOOR", quotient * 2 + 0.5) * 0.5
    return t.where(t.equal(nearest * b, a), nearest, quotient)


@lowering("Neg")
def neg(x: Tensor) -> Tensor:
    return -x


@lowering("Abs")
def abs_(x: Tensor) -> Tensor:
    return t.absolute(x)


@lowering("Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Reciprocal", "Sigmoid", "Sin", "Tanh")
def function(node: Node, x: Tensor) -> Tensor:
    return t.apply(node.op_type.upper(), x)


@lowering("Sum", precise=True)
def sum_(*terms: Tensor) -> Tensor:
    return reduce(t.add, terms)


@lowering("Mean", precise=True)
def mean(*terms: Tensor) -> Tensor:
    return sum_(*terms) / len(terms)


@lowering("Max")
def max_(*operands: Tensor) -> Tensor:
    return reduce(t.maximum, operands)


@lowering("Min")
def min_(*operands: Tensor) -> Tensor:
    return reduce(t.minimum, operands)


@lowering("Sign")
def sign(x: Tensor) -> Tensor:
    return t.where(x > 0, 1, t.where(x < 0, -1, x)) if x.is_float else t.clamp(x, -1, 1)


@lowering("Round", precise=True)
def round_(x: Tensor) -> Tensor:
    if x.data is not None:
        return t.constant(np.rint(x.data))
    below = t.apply("FLOOR", x)
    excess, odd = x - below, t.apply("FLOOR", below * 0.5) < below * 0.5
    return t.where((excess > 0.5) | (t.equal(excess, 0.5) & odd), below + 1, below)


@lowering("Mod", note="Floats: the error grows with the quotient, up to 1 ulp of the dividend.")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    require(fmod in (0, 1), "fmod must be 0 or 1")
    if a.data is not None and b.data is not None:
        require(a.is_float or b.data.all(), "an integer is divided by zero")
        return t.constant((np.fmod if fmod else np.mod)(a.data, b.data), a.dtype)
    dtype = a.dtype
    a, b = (t.cast(x, np.float32) if x.is_float else t.widen(x) for x in t.alike(a, b))
    rest = _float_remainder(a, b) if a.is_float else a - a / b * b
    if not fmod:  # Then the result takes the divisor's sign.
        rest += t.where(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), b, 0)
    return t.cast(rest, dtype)


def _float_remainder(a: Tensor, b: Tensor) -> Tensor:
    dividend, divisor = t.absolute(a), t.absolute(b)
    rest = dividend - t.apply("FLOOR", dividend / divisor) * divisor
    # The rounded quotient can be one off, either way.
    rest = t.where(rest < 0, rest + divisor, t.where(rest >= divisor, rest - divisor, rest))
    rest = t.where(t.equal(divisor, math.inf) & (dividend < math.inf), dividend, rest)
    return t.where(a < 0, -rest, rest)
