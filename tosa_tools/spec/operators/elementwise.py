"""Declares the activations, and the elementwise arithmetic, logic and comparisons."""

import math
from collections.abc import Iterator

from tosa_tools.spec.declaration import (
    Call,
    Operand,
    OperatorSpec,
    Rule,
    Trait,
    TypeRows,
    scalar,
    type_rows,
)
from tosa_tools.spec.operators.common import (
    BOOLEAN,
    EITHER,
    FLOATS,
    INT8_OR_INT16,
    INTEGERS,
    check_zero_points,
    same_shape,
)
from tosa_tools.spec.types import DType, Shape, format_scalar
from tosa_tools.support.diagnostics import Code

TABLE_SIZES = {DType.INT8: 256, DType.INT16: 513}


def _broadcast(call: Call, count: int | None = None) -> Shape | None:
    result = call.inputs[0].shape
    for other in call.inputs[1:count]:
        if other.shape == result:
            continue
        shapes = f"{list(result)} and {list(other.shape)}"
        if len(other.shape) != len(result):
            call.fail(Code.RANK, f"operands must have equal rank, but are {shapes}", other)
            return None
        if any(a != b and a != 1 and b != 1 for a, b in zip(result, other.shape, strict=True)):
            call.fail(Code.SHAPE, f"shapes {shapes} do not broadcast", other)
            return None
        result = tuple(map(max, result, other.shape))
    return result


def _multiply(call: Call) -> Shape | None:
    highest = 63 if call.inputs[0].dtype is DType.INT32 else 0
    if (shift := call.integers(2)) and not 0 <= shift[0] <= highest:
        allowed = "from 0 to 63" if highest else f"0 for {call.inputs[0].dtype}"
        call.fail(Code.UNPREDICTABLE, f"shift is {shift[0]}, but must be {allowed}", call.inputs[2])
    return _broadcast(call, 2)


def _negate(call: Call) -> Shape:
    check_zero_points(call, input1_zp=1, output_zp=2)
    return same_shape(call)


def _clamp(call: Call) -> Shape:
    low, high = call.attributes["min_val"], call.attributes["max_val"]
    if math.isnan(float(low)) or math.isnan(float(high)):
        call.fail(Code.ATTRIBUTE, "min_val and max_val must not be NaN")
    elif high < low:
        message = f"max_val {format_scalar(high)} is below min_val {format_scalar(low)}"
        call.fail(Code.ATTRIBUTE, message)
    return same_shape(call)


def _table(call: Call) -> Shape:
    table = call.inputs[1]
    if (size := TABLE_SIZES.get(table.dtype)) and table.shape != (size,):
        message = f"table has {table.shape[0]} entries, but {table.dtype} needs {size}"
        call.fail(Code.SHAPE, message, table)
    return same_shape(call)


def _declare(
    names: str,
    inputs: tuple[Operand, ...],
    types: TypeRows,
    rule: Rule = _broadcast,
    attributes: tuple[str, ...] = (),
    result: str = "t",
) -> Iterator[OperatorSpec]:
    output = (Operand("output", result),)
    for name in names.split():
        yield OperatorSpec(name, inputs, output, types, rule, attributes, Trait.ELEMENTWISE)


_INPUT = (Operand("input", "t"),)
_ONE = (Operand("input1", "t"),)
_TWO = (*_ONE, Operand("input2", "t"))
_FLOAT = type_rows("t", *FLOATS)
_INTEGER = type_rows("t", *INTEGERS)
_LOGICAL = type_rows("t", BOOLEAN)
_ORDERED = type_rows("t", "INT32: PRO-INT", *FLOATS)

DECLARED = (
    *_declare("ERF SIGMOID TANH", _INPUT, _FLOAT),
    *_declare("CEIL COS EXP FLOOR LOG RECIPROCAL RSQRT SIN", _ONE, _FLOAT),
    *_declare("ABS", _ONE, _ORDERED),
    *_declare("BITWISE_NOT", _ONE, _INTEGER),
    *_declare("CLZ", _ONE, type_rows("t", "INT32: PRO-INT")),
    *_declare("LOGICAL_NOT", _ONE, _LOGICAL),
    *_declare("ADD SUB", _TWO, type_rows("t", f"INT32: {EITHER}", *FLOATS)),
    *_declare("ARITHMETIC_RIGHT_SHIFT", _TWO, _INTEGER, attributes=("round",)),
    *_declare("BITWISE_AND BITWISE_OR BITWISE_XOR", _TWO, _INTEGER),
    *_declare("INTDIV", _TWO, type_rows("t", f"INT32: {EITHER}")),
    *_declare("LOGICAL_AND LOGICAL_OR LOGICAL_XOR", _TWO, _LOGICAL),
    *_declare(
        "LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT",
        _TWO,
        type_rows("t", f"INT8: {EITHER}", f"INT16: {EITHER}", f"INT32: {EITHER}"),
    ),
    *_declare("MAXIMUM MINIMUM", _TWO, _ORDERED, attributes=("nan_mode",)),
    *_declare("POW", _TWO, _FLOAT),
    *_declare("EQUAL GREATER GREATER_EQUAL", _TWO, _ORDERED, result=DType.BOOL),
    *_declare(
        "SELECT",
        (Operand("input1", DType.BOOL), Operand("input2", "t"), Operand("input3", "t")),
        type_rows("t", BOOLEAN, *INTEGERS, *FLOATS),
    ),
    *_declare(
        "CLAMP",
        _INPUT,
        type_rows("t", *INT8_OR_INT16, *FLOATS),
        _clamp,
        ("min_val", "max_val", "nan_mode"),
    ),
    *_declare(
        "NEGATE",
        (*_ONE, scalar("input1_zp", "t"), scalar("output_zp", "t")),
        type_rows("t", *INTEGERS, *FLOATS),
        _negate,
    ),
    *_declare(
        "MUL",
        (*_TWO, scalar("shift", DType.INT8)),
        type_rows(
            "t out",
            "INT8 INT32: PRO-INT",
            "INT16 INT32: PRO-INT",
            f"INT32 INT32: {EITHER}",
            "FP16 FP16: PRO-FP",
            "BF16 BF16: EXT-BF16",
            "FP32 FP32: PRO-FP",
        ),
        _multiply,
        result="out",
    ),
    *_declare(
        "TABLE",
        (*_ONE, Operand("table", "t", 1, constant=True)),
        type_rows("t out", "INT8 INT8: PRO-INT", "INT16 INT32: EXT-INT16"),
        _table,
        result="out",
    ),
)
