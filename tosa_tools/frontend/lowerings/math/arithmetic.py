"""Lowers elementwise arithmetic, and the functions that map directly to a TOSA operator."""

import operator
from functools import reduce

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.lowerings.math.formulas import correcting
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.noise import has_noise_as_factor


@lowering("Add", since=7)
def add(a: Tensor, b: Tensor) -> Tensor:
    x, other = sorted((a, b), key=lambda item: item.source is None)
    return reduce(t.add, _in_two_parts(other, x), x)


@lowering("Sub", since=7)
def sub(a: Tensor, b: Tensor) -> Tensor:
    if a.source is None and len(parts := _in_two_parts(a, b)) > 1:
        return parts[0] - b + parts[1]
    return reduce(operator.sub, _in_two_parts(b, a), a)


def _in_two_parts(term: Tensor, other: Tensor) -> list[Tensor]:
    """Split a float64 constant into its nearest float32 and the rest, if there is a rest.

    When the other term nearly cancels the first part, the rest is most of the result.
    """
    if term.dtype != np.float64 or other.source is None or term.data is None:
        return [term]
    nearest = term.data.astype(np.float32)
    rest = (term.data - nearest).astype(np.float32)
    if not (np.isfinite(nearest).all() and rest.any()):
        return [term]
    return [t.constant(part, term.dtype) for part in (nearest, rest)]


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
    with correcting():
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
