"""Declares the data layout operators, GATHER, SCATTER and the constants."""

from math import prod

from tosa_tools.spec.declaration import (
    Call,
    Operand,
    OperatorSpec,
    Rule,
    Trait,
    scalar,
    shape_operand,
    type_rows,
)
from tosa_tools.spec.operators.common import (
    BOOLEAN,
    EITHER,
    FLOATS,
    FP8,
    INT8_OR_INT16,
    INTEGERS,
    check_equal,
    checked_axis,
    same_shape,
    shape_values,
)
from tosa_tools.spec.types import DType, Shape
from tosa_tools.support.diagnostics import Code


def _at_least(call: Call, index: int, name: str, count: int, lowest: int) -> list[int] | None:
    values = shape_values(call, index, name, count)
    if values and min(values) < lowest:
        message = f"{name} is {values}, but each must be at least {lowest}"
        call.fail(Code.OPERAND_VALUE, message, call.inputs[index])
        return None
    return values


def _concat(call: Call) -> Shape | None:
    call.demand("tensor_list", len(call.inputs), "number of inputs")
    if (axis := checked_axis(call)) is None:
        return None
    first = call.inputs[0].shape
    before, after, sound = first[:axis], first[axis + 1 :], True
    for other in call.inputs:
        shape = other.shape
        if len(shape) != len(first) or shape[:axis] != before or shape[axis + 1 :] != after:
            code = Code.SHAPE if len(shape) == len(first) else Code.RANK
            message = f"shapes {list(first)} and {list(shape)} may differ only along axis {axis}"
            call.fail(code, message, other)
            sound = False
    return (*before, sum(other.shape[axis] for other in call.inputs), *after) if sound else None


def _pad(call: Call) -> Shape | None:
    shape = call.inputs[0].shape
    if (padding := _at_least(call, 1, "padding", 2 * len(shape), 0)) is None:
        return None
    return tuple(size + padding[2 * i] + padding[2 * i + 1] for i, size in enumerate(shape))


def _reshape(call: Call) -> Shape | None:
    source, target = call.inputs
    if (shape := _at_least(call, 1, "shape", target.shape[0], 1)) is None:
        return None
    if prod(shape) != prod(source.shape):
        message = f"{list(source.shape)} and {shape} hold different numbers of elements"
        call.fail(Code.SHAPE, message, source)
    return tuple(shape)


def _reverse(call: Call) -> Shape:
    checked_axis(call)
    return same_shape(call)


def _slice(call: Call) -> Shape | None:
    shape = call.inputs[0].shape
    start = _at_least(call, 1, "start", len(shape), 0)
    size = _at_least(call, 2, "size", len(shape), 1)
    if start and size and any(a + b > c for a, b, c in zip(start, size, shape, strict=True)):
        message = f"start {start} plus size {size} passes the end of {list(shape)}"
        call.fail(Code.OPERAND_VALUE, message, call.inputs[0])
    return tuple(size) if size else None


def _tile(call: Call) -> Shape | None:
    shape = call.inputs[0].shape
    multiples = _at_least(call, 1, "multiples", len(shape), 1)
    return tuple(a * b for a, b in zip(shape, multiples, strict=True)) if multiples else None


def _transpose(call: Call) -> Shape | None:
    shape, perms = call.inputs[0].shape, call.attributes["perms"]
    if sorted(perms) != list(range(len(shape))):
        message = f"perms is {list(perms)}, but must hold each of 0 to {len(shape) - 1} once"
        call.fail(Code.ATTRIBUTE, message)
        return None
    return tuple(shape[axis] for axis in perms)


def _gather(call: Call) -> Shape:
    (batch, rows, channels), indices = call.inputs[0].shape, call.inputs[1]
    check_equal(call, "the batches of values and indices", batch, indices.shape[0], 1)
    if indices.data is not None and indices.dtype is DType.INT32:
        outside = indices.data[(indices.data < 0) | (indices.data >= rows)]
        if outside.size:
            message = f"an index is {outside[0]}, but must be from 0 to {rows - 1}"
            call.fail(Code.UNPREDICTABLE, message, indices)
    return batch, indices.shape[1], channels


def _scatter(call: Call) -> Shape:
    expected, updates = _gather(call), call.inputs[2]
    if updates.shape != expected:
        message = f"input has shape {list(updates.shape)}, but needs {list(expected)}"
        call.fail(Code.SHAPE, message, updates)
    if expected[1] > (rows := call.inputs[0].shape[1]):
        message = f"{expected[1]} indices into {rows} rows must write some row twice"
        call.fail(Code.UNPREDICTABLE, message, call.inputs[1])
    return same_shape(call)


def _stored(call: Call) -> None:
    """Infer nothing: a constant's shape is that of its output, whose data the file holds."""


def _layout(
    name: str, rule: Rule, traits: Trait, *operands: Operand, attributes: tuple[str, ...] = ()
) -> OperatorSpec:
    inputs = (Operand("input1", "t", min_rank=1), *operands)
    return OperatorSpec(name, inputs, _RANKED, _MOVABLE, rule, attributes, traits | Trait.MOVEMENT)


_RANKED = (Operand("output", "t", min_rank=1),)
_OUTPUT = (Operand("output", "t"),)
_INDICES = Operand("indices", DType.INT32, 2)
_MOVABLE = type_rows("t", BOOLEAN, *INTEGERS, *FP8, *FLOATS)
_INDEXABLE = type_rows("t", *INTEGERS, *FP8, *FLOATS)
_STORABLE = type_rows(
    "t",
    BOOLEAN,
    "INT4: EXT-INT4",
    *(f"INT{bits}: {EITHER}" for bits in (8, 16, 32)),
    "INT48: EXT-INT16",
    *FP8,
    *FLOATS,
)

DECLARED = (
    _layout("PAD", _pad, Trait.PER_AXIS, shape_operand("padding"), scalar("pad_const", "t")),
    _layout("SLICE", _slice, Trait.PER_AXIS, shape_operand("start"), shape_operand("size")),
    _layout("TILE", _tile, Trait.PER_AXIS, shape_operand("multiples")),
    _layout("REVERSE", _reverse, Trait.ALONG_AXIS, attributes=("axis",)),
    _layout("TRANSPOSE", _transpose, Trait.NONE, attributes=("perms",)),
    OperatorSpec(
        "CONCAT",
        (Operand("input1", "t", min_rank=1),),
        _RANKED,
        type_rows("t", BOOLEAN, *INT8_OR_INT16, "INT32: PRO-INT", *FP8, *FLOATS),
        _concat,
        ("axis",),
        Trait.ALONG_AXIS | Trait.MOVEMENT,
        variadic=True,
    ),
    OperatorSpec(
        "RESHAPE",
        (Operand("input1", "t"), shape_operand("shape")),
        _OUTPUT,
        _MOVABLE,
        _reshape,
        traits=Trait.MOVEMENT,
    ),
    OperatorSpec(
        "GATHER",
        (Operand("values", "t", 3), _INDICES),
        (Operand("output", "t", 3),),
        _INDEXABLE,
        _gather,
        traits=Trait.MOVEMENT,
    ),
    OperatorSpec(
        "SCATTER",
        (Operand("values_in", "t", 3), _INDICES, Operand("input", "t", 3)),
        (Operand("values_out", "t", 3),),
        _INDEXABLE,
        _scatter,
        traits=Trait.MOVEMENT,
    ),
    OperatorSpec(
        "IDENTITY",
        (Operand("input1", "t"),),
        _OUTPUT,
        _STORABLE,
        same_shape,
        traits=Trait.MOVEMENT | Trait.ELEMENTWISE,
    ),
    OperatorSpec("CONST", (), _OUTPUT, _STORABLE, _stored),
    OperatorSpec(
        "CONST_SHAPE", (), (Operand("output", DType.SHAPE),), type_rows("", f": {EITHER}"), _stored
    ),
)
