"""Implements comparisons, selection, and logical and bitwise operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tosa_tools.frontend.errors import require
from tosa_tools.frontend.facts import LargeComparison
from tosa_tools.frontend.tensors.broadcasting import alike, broadcast_shape, elementwise, saturated
from tosa_tools.frontend.tensors.casts import cast, widen
from tosa_tools.frontend.tensors.core import Operand, Tensor, builder, constant, facts, overloads

_BITWISE = {"AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor}
_LIKE_INFINITY = 2**62  # An int64 near the type's limit stands for no limit at all.


def _compare(kind: str, exact: Callable[..., Any], a: Operand, b: Operand) -> Tensor:
    operands = alike(a, b)
    if all(x.data is not None for x in operands):
        return elementwise(kind, exact, operands, dtype=bool)
    result = elementwise(kind, exact, [saturated(widen(x)) for x in operands], dtype=bool)
    x, other = sorted(operands, key=lambda item: item.data is not None)
    if x.dtype != np.int64 or x.source is None or other.data is None:
        return result
    if not (is_large := other.data != other.data.astype(np.int32)).any():
        return result
    if (meant := other.data[is_large & (abs(other.data.astype(float)) < _LIKE_INFINITY)]).size:
        facts().large_comparisons.append(
            LargeComparison(x.source, int(meant[0]), builder().origins[0])
        )
    # Every 32-bit number compares with such a constant as 0 does, even one at the type's limit.
    known = constant(exact(*(0 if item.data is None else item.data for item in operands)))
    large = constant(is_large)
    return (result & ~large) | (known & large)


def equal(a: Operand, b: Operand) -> Tensor:
    x, y = alike(a, b)
    return ~(x ^ y) if x.dtype.kind == "b" else _compare("EQUAL", np.equal, x, y)


@overloads(">")
def greater(a: Operand, b: Operand) -> Tensor:
    return _compare("GREATER", np.greater, a, b)


@overloads(">=")
def greater_equal(a: Operand, b: Operand) -> Tensor:
    return _compare("GREATER_EQUAL", np.greater_equal, a, b)


def is_nan(x: Tensor) -> Tensor:
    return ~equal(x, x)


@overloads("bitwise")
def bitwise(name: str, a: Operand, b: Operand) -> Tensor:
    """Apply AND, OR or XOR: logically to bool tensors, and bitwise to integers."""
    operands = alike(a, b)
    dtype = operands[0].dtype
    if dtype.kind == "b":
        return elementwise(f"LOGICAL_{name}", _BITWISE[name], operands)
    if dtype.kind == "u" and any(x.data is None for x in operands):
        operands = [widen(x) for x in operands]
    return cast(elementwise(f"BITWISE_{name}", _BITWISE[name], operands), dtype)


@overloads("~")
def invert(x: Tensor) -> Tensor:
    # Inverting an unsigned number commutes with its storage offset.
    return elementwise("LOGICAL_NOT" if x.dtype.kind == "b" else "BITWISE_NOT", np.invert, [x])


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    """Select `a` where the condition holds, and `b` elsewhere.

    At least one of the two must be a Tensor, which gives the result its type.
    """
    mask = condition if isinstance(condition, Tensor) else constant(condition)
    require(mask.dtype.kind == "b", f"a condition is {mask.dtype}, but must be bool")
    chosen, other = alike(a, b)
    if mask.data is not None:
        shape = broadcast_shape(mask.shape, chosen.shape, other.shape)
        if chosen.shape == shape and mask.data.all():
            return chosen
        if other.shape == shape and not mask.data.any():
            return other
    return elementwise("SELECT", np.where, [mask, chosen, other])
