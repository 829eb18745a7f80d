"""Declares the reductions and ARGMAX."""

from tosa_tools.spec.declaration import Call, Operand, OperatorSpec, Trait, type_rows
from tosa_tools.spec.operators.common import (
    BOOLEAN,
    FLOATS,
    FP8,
    INT8_OR_INT16,
    INTEGERS,
    checked_axis,
)
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import DType, Shape


def _keep_axis(call: Call) -> Shape | None:
    axis, shape = checked_axis(call), call.inputs[0].shape
    return None if axis is None else with_size(shape, axis, 1)


def _drop_axis(call: Call) -> Shape | None:
    axis, shape = checked_axis(call), call.inputs[0].shape
    return None if axis is None else with_size(shape, axis)


def _reduction(name: str, rows: tuple[str, ...], *attributes: str) -> OperatorSpec:
    output = (Operand("output", "t", min_rank=1),)
    types = type_rows("t", *rows)
    return OperatorSpec(
        name, _INPUT, output, types, _keep_axis, ("axis", *attributes), Trait.ALONG_AXIS
    )


_INPUT = (Operand("input", "t", min_rank=1),)

DECLARED = (
    _reduction("REDUCE_ALL", (BOOLEAN,)),
    _reduction("REDUCE_ANY", (BOOLEAN,)),
    _reduction("REDUCE_MAX", INTEGERS + FLOATS, "nan_mode"),
    _reduction("REDUCE_MIN", INTEGERS + FLOATS, "nan_mode"),
    _reduction("REDUCE_PRODUCT", FLOATS),
    _reduction("REDUCE_SUM", ("INT32: PRO-INT", *FLOATS)),
    OperatorSpec(
        "ARGMAX",
        _INPUT,
        (Operand("output", DType.INT32),),
        type_rows("t", *INT8_OR_INT16, *FP8, *FLOATS),
        _drop_axis,
        ("axis", "nan_mode"),
    ),
)
