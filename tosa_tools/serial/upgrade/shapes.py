"""Folds DIM and arithmetic on shapes to constants. 1.0 has neither, but all shapes are static."""

from collections.abc import Callable
from operator import add, mul, sub

import numpy as np

from tosa_tools.ir.graph import Value
from tosa_tools.serial.upgrade.rewrite import Upgrade, UpgradeError
from tosa_tools.spec.profiles import LEVEL_NONE
from tosa_tools.spec.types import Array, DType
from tosa_tools.support.diagnostics import Code


def _divide(left: int, right: int) -> int:
    if right == 0:
        raise UpgradeError(Code.UNPREDICTABLE, "divides a shape by zero")
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "ADD": add,
    "SUB": sub,
    "MUL": mul,
    "INTDIV": _divide,
}


def fold(op: Upgrade) -> None:
    """Replace an operator whose only output is a shape with a CONST_SHAPE."""
    if op.kind != "CONST":
        entries = _evaluate(op)
        if entries.shape != op.output.shape and not entries.size == op.output.size == 1:
            message = (
                f"output has shape {list(op.output.shape)}, "
                f"but the operands give {list(entries.shape)}"
            )
            raise UpgradeError(Code.OUTPUT_SHAPE, message, op.output)
        op.output.data = entries.reshape(op.output.shape)
    op.emit("CONST_SHAPE", op.inputs if op.kind == "CONST" else [], op.output)


def _evaluate(op: Upgrade) -> Array:
    if op.kind == "DIM":
        op.expect(1)
        return np.array(op.inputs[0].shape[_axis(op, op.inputs[0].rank)], np.int64)
    if op.kind in _ARITHMETIC:
        return _calculate(op)
    if op.kind == "CONCAT":
        return _concatenate(op)
    if op.kind not in ("REVERSE", "IDENTITY"):
        raise UpgradeError(Code.DTYPE, "output is SHAPE, which is not supported", op.output)
    op.expect(1)
    entries = _known(op.inputs[0])
    return np.flip(entries, _axis(op, entries.ndim)) if op.kind == "REVERSE" else entries


def _known(value: Value) -> Array:
    if value.dtype is not DType.SHAPE:
        raise UpgradeError(Code.DTYPE, f"is {value.dtype}, but must be SHAPE", value)
    if value.data is None:
        message = "computes on a shape that is known only at run time, which has no 1.0 form"
        raise UpgradeError(Code.NO_UPGRADE, message, value)
    return value.data


def _axis(op: Upgrade, rank: int) -> int:
    if not 0 <= (axis := int(op.table["axis"])) < rank:
        raise UpgradeError(Code.ATTRIBUTE, f"axis is {axis}, but must be from 0 to {rank - 1}")
    return axis


def _calculate(op: Upgrade) -> Array:
    op.expect(*((2, 3) if op.kind == "MUL" else (2,)))  # A shape ignores MUL's shift.
    left, right = map(_known, op.inputs[:2])
    if left.size != 1 or right.size != 1:
        raise UpgradeError(Code.RANK, "arithmetic on shapes needs operands of rank 0")
    result, (low, high) = _ARITHMETIC[op.kind](left.item(), right.item()), DType.SHAPE.limits
    if not low <= result <= high:
        raise UpgradeError(Code.UNPREDICTABLE, f"gives {result}, which does not fit a shape")
    return np.array(result, np.int64)


def _concatenate(op: Upgrade) -> Array:
    if not 1 <= (count := len(op.inputs)) <= LEVEL_NONE.tensor_list:
        message = f"has {count} inputs, but needs 1 to {LEVEL_NONE.tensor_list}"
        raise UpgradeError(Code.OPERAND_COUNT, message)
    parts = [np.atleast_1d(_known(value)) for value in op.inputs]
    axis = _axis(op, parts[0].ndim)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise UpgradeError(Code.SHAPE, "its inputs must agree in every dimension but the axis")
    return np.concatenate(parts, axis)
