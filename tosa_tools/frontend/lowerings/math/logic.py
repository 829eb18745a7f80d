"""Lowers comparisons, logical and bitwise operators, and Where."""

import math
import operator

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor

_BINARY = {
    "Equal": t.equal,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
}


@lowering(*_BINARY, since=7)
def binary(node: Node, a: Tensor, b: Tensor) -> Tensor:
    result: Tensor = _BINARY[node.op_type](a, b)
    return result


@lowering("Not", "BitwiseNot")
def not_(x: Tensor) -> Tensor:
    return ~x


@lowering("Where")
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return t.where(condition, a, b)


@lowering("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return t.is_nan(x)


@lowering("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return t.equal(t.absolute(x), math.inf)
    if detect_negative or detect_positive:
        return t.equal(x, math.inf if detect_positive else -math.inf)
    return t.full(x.shape, False, bool)


@lowering("BitShift", note="A run-time int64 cannot be shifted.")
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    require(direction in ("LEFT", "RIGHT"), "direction must be LEFT or RIGHT")
    exact = np.left_shift if direction == "LEFT" else np.right_shift
    if x.data is not None and amount.data is not None:
        return t.constant(exact(x.data, amount.data), x.dtype)
    if x.dtype.itemsize > 4:
        raise Unsupported(f"shifting {x.dtype} needs all of its 64 bits")
    wide, amount = (t.widen(item) for item in t.alike(x, amount))
    inside = (amount >= 0) & (amount < 32)
    operands = [wide, t.where(inside, amount, 31)]
    if direction == "LEFT":
        shifted = t.where(inside, t.elementwise("LOGICAL_LEFT_SHIFT", exact, operands), 0)
        return t.cast(shifted, x.dtype)
    return t.cast(t.elementwise("ARITHMETIC_RIGHT_SHIFT", exact, operands, round=False), x.dtype)
