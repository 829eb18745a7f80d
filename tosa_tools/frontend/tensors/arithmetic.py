"""Implements elementwise arithmetic on any numeric type.

Small integers are computed in INT32, and wrap around.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.tensors.broadcasting import alike, broadcast_shape, elementwise, saturated
from tosa_tools.frontend.tensors.casts import cast, widen
from tosa_tools.frontend.tensors.core import Operand, Tensor, constant, overloads, storage_type
from tosa_tools.ir.builder import zero
from tosa_tools.ir.graph import Value
from tosa_tools.spec.types import Array, DType

_FLOAT_FUNCTIONS: dict[str, Callable[[Array], Any]] = {
    "CEIL": np.ceil,
    "COS": np.cos,
    "ERF": np.vectorize(math.erf, otypes=[np.float64]),
    "EXP": np.exp,
    "FLOOR": np.floor,
    "LOG": np.log,
    "RECIPROCAL": np.reciprocal,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "SIGMOID": lambda x: 1 / (1 + np.exp(-x)),
    "SIN": np.sin,
    "TANH": np.tanh,
}


def _compute(
    kind: str, exact: Callable[..., Any], operands: list[Tensor], *settings: Value
) -> Tensor:
    dtype = operands[0].dtype
    if any(x.data is None for x in operands):
        operands = [widen(x) for x in operands]
    return cast(elementwise(kind, exact, operands, *settings), dtype)


def _is_neutral(other: Tensor, number: int, x: Tensor) -> bool:
    """Return whether `other` is a constant full of `number` that leaves the shape of `x` as is."""
    if other.data is None or x.data is not None or not other.size:
        return False
    if other.data.flat[0] != number or not (other.data == number).all():
        return False
    return broadcast_shape(x.shape, other.shape) == x.shape


def _commutative(
    kind: str, exact: Callable[..., Any], neutral: int, a: Operand, b: Operand, *settings: Value
) -> Tensor:
    x, other = sorted(alike(a, b), key=lambda item: item.data is not None)
    return x if _is_neutral(other, neutral, x) else _compute(kind, exact, [x, other], *settings)


@overloads("+")
def add(a: Operand, b: Operand) -> Tensor:
    return _commutative("ADD", np.add, 0, a, b)


@overloads("*")
def multiply(a: Operand, b: Operand) -> Tensor:
    return _commutative("MUL", np.multiply, 1, a, b, zero(DType.INT8))


@overloads("-")
def subtract(a: Operand, b: Operand) -> Tensor:
    x, other = alike(a, b)
    return x if _is_neutral(other, 0, x) else _compute("SUB", np.subtract, [x, other])


@overloads("/")
def divide(a: Operand, b: Operand) -> Tensor:
    """Divide elementwise.

    Integers truncate. Floats multiply by the reciprocal, which may cost one more rounding.
    """
    x, divisor = alike(a, b)
    if not x.is_float:
        require(divisor.data is None or divisor.data.all(), "an integer is divided by zero")
        return _compute("INTDIV", lambda p, q: (p - np.fmod(p, q)) // q, [x, divisor])
    if x.data is not None and divisor.data is not None:
        return constant(x.data / divisor.data, x.dtype)
    if x.dtype.itemsize < 4:  # The reciprocal of a small fp16 number overflows.
        return cast(divide(cast(x, np.float32), cast(divisor, np.float32)), x.dtype)
    return multiply(x, apply("RECIPROCAL", divisor))


@overloads("neg")
def negate(x: Tensor) -> Tensor:
    if not x.is_float:
        return subtract(0, x)
    no_point = zero(storage_type(x.dtype))
    return elementwise("NEGATE", np.negative, [x], no_point, no_point)


def absolute(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "u" else _compute("ABS", np.abs, [x])


def _ordered(a: Operand, b: Operand, *, largest_wins: bool) -> list[Tensor]:
    """Saturate a constant where it cannot win. Where it wins, its true value is the result."""
    operands = alike(a, b)
    if all(x.data is not None for x in operands):
        return operands
    return [saturated(x, below=largest_wins, above=not largest_wins) for x in operands]


def maximum(a: Operand, b: Operand) -> Tensor:
    return _compute("MAXIMUM", np.maximum, _ordered(a, b, largest_wins=True))


def minimum(a: Operand, b: Operand) -> Tensor:
    return _compute("MINIMUM", np.minimum, _ordered(a, b, largest_wins=False))


def clamp(x: Tensor, low: float = -math.inf, high: float = math.inf) -> Tensor:
    """Clamp to constant bounds.

    If `low` exceeds `high`, the result is `high`, as in ONNX's Clip.
    """
    if not x.is_float:
        limits = np.iinfo(x.dtype)
        low, high = max(low, limits.min), min(high, limits.max)
    bounds = constant([min(low, high), high], x.dtype)
    if x.data is not None:
        return constant(np.clip(x.data, *bounds.known("bounds")), x.dtype)
    if storage_type(x.dtype) is DType.INT32:
        raised = maximum(x, low) if low > limits.min else x
        return minimum(raised, high) if high < limits.max else raised
    lowest, highest = (constant(end[None]) for end in bounds.known("bounds"))
    first = saturated(lowest, above=False).value.data
    last = saturated(highest, below=False).value.data
    assert first is not None and last is not None
    return elementwise("CLAMP", None, [x], min_val=first[0], max_val=last[0])


def apply(kind: str, x: Tensor) -> Tensor:
    """Apply one of TOSA's unary float operators, such as "EXP"."""
    if not x.is_float:
        raise Unsupported(f"{kind.lower()} of {x.dtype} has no TOSA form")
    return elementwise(kind, lambda data: _FLOAT_FUNCTIONS[kind](data.astype(np.float64)), [x])


def sqrt(x: Tensor) -> Tensor:
    """Compute the square root as 1 / RSQRT.

    Unlike POW, that is defined for negative numbers, infinity and NaN.
    """
    if x.data is not None:
        return constant(np.sqrt(x.data), x.dtype)
    if x.dtype.itemsize < 4:
        return cast(sqrt(cast(x, np.float32)), x.dtype)
    return apply("RECIPROCAL", apply("RSQRT", x))
