"""Rewrites BOOL tensors as INT8 tensors of 0 and 1, for an NPU that has no BOOL.

Each comparison becomes a difference that saturates to INT8 and is then clamped or looked up, which
Vela runs as one operation. No step can overflow, whatever the inputs are.
"""

import numpy as np

from tosa_tools.devices.ethos_u.legalize.integers import RESCALABLE, Integers
from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.ir.bounds import Bounds, Interval
from tosa_tools.ir.builder import constant, zero
from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

_MASK, _WIDE = DType.INT8, DType.INT32
_REDUCTIONS = {"REDUCE_ANY": "REDUCE_MAX", "REDUCE_ALL": "REDUCE_MIN"}


def _difference(integers: Integers, a: Value, b: Value) -> Value:
    """Return an INT32 tensor that has the sign of `a - b`, and that a RESCALE may be given."""
    bounds, (lowest, highest) = integers.bounds, _WIDE.limits
    if a.shape == np.broadcast_shapes(a.shape, b.shape) and bounds[b] == (0, 0):
        return integers.clamped(a, RESCALABLE)
    if bounds[a].minus(bounds[b]).fits(_WIDE):
        return integers.clamped(integers.apply("SUB", a, b), RESCALABLE)
    # Move one operand to within a step of the other. For a constant, the limits are constants too.
    fixed, moved = (a, b) if a.data is not None else (b, a)
    below = integers.plus(integers.clamped(fixed, Interval(lowest + 1, highest)), -1)
    above = integers.plus(integers.clamped(fixed, Interval(lowest, highest - 1)), 1)
    near = integers.apply("MINIMUM", integers.apply("MAXIMUM", moved, below), above)
    return integers.apply("SUB", *((a, near) if fixed is a else (near, b)))


def _at_least(integers: Integers, x: Value, least: int) -> Value:
    builder = integers.builder
    return builder.clamp(builder.rescale(x, _MASK, zero_points=(0, 1 - least)), 0, 1)


def _is_zero(integers: Integers, x: Value, wanted: bool) -> Value:
    entries = constant((np.arange(-128, 128) == 0) == wanted, _MASK)
    index = x if x.dtype is _MASK else integers.builder.rescale(x, _MASK)
    return integers.builder.emit("TABLE", index, entries)


def _inverted(integers: Integers, mask: Value) -> Value:
    if mask.data is not None:
        return constant(1 - mask.data, _MASK)
    return integers.builder.emit("NEGATE", mask, zero(_MASK), constant([1], _MASK))


def _combined(integers: Integers, kind: str, a: Value, b: Value) -> Value:
    """Emit LOGICAL_AND, LOGICAL_OR or LOGICAL_XOR."""
    builder = integers.builder
    if kind == "LOGICAL_AND":
        return builder.rescale(builder.multiply(a, b), _MASK)
    a, b = builder.rescale(a, _WIDE), builder.rescale(b, _WIDE)  # Vela fuses these, but no CAST.
    if kind == "LOGICAL_OR":
        return _at_least(integers, builder.emit("ADD", a, b), 1)
    return _is_zero(integers, builder.emit("SUB", a, b), False)


def _select(integers: Integers, mask: Value, chosen: Value, other: Value) -> Value:
    bounds, dtype = integers.bounds, chosen.dtype
    shape = np.broadcast_shapes(mask.shape, chosen.shape, other.shape)

    def masked(x: Value, where: Value) -> Value:
        return integers.apply("MUL", x, integers.converted(where, dtype))

    if bounds[other] == (0, 0) and np.broadcast_shapes(mask.shape, chosen.shape) == shape:
        total = masked(chosen, mask)
    elif bounds[chosen] == (0, 0) and np.broadcast_shapes(mask.shape, other.shape) == shape:
        total = masked(other, _inverted(integers, mask))
    elif dtype is _WIDE and bounds[chosen].minus(bounds[other]).fits(_WIDE):
        total = integers.apply("ADD", masked(integers.apply("SUB", chosen, other), mask), other)
    else:
        terms = masked(chosen, mask), masked(other, _inverted(integers, mask))
        total = integers.apply("ADD", *terms)
    return integers.converted(total, dtype)


def _without_bool(integers: Integers, operator: Operator, inputs: list[Value]) -> Value | None:
    """Emit an operator whose BOOL operands are masks already, or return None if it has no form."""
    builder, kind, x = integers.builder, operator.kind, inputs[0]
    match kind:
        case "EQUAL":
            return _is_zero(integers, _difference(integers, *inputs), True)
        case "GREATER" | "GREATER_EQUAL":
            return _at_least(integers, _difference(integers, *inputs), int(kind == "GREATER"))
        case "LOGICAL_NOT":
            return _inverted(integers, x)
        case "LOGICAL_AND" | "LOGICAL_OR" | "LOGICAL_XOR":
            return _combined(integers, kind, *inputs)
        case "SELECT":
            return _select(integers, *inputs)
        case "CAST" if operator.output.dtype is DType.BOOL:
            return _is_zero(integers, integers.converted(x, _MASK), False)
        case "CAST":
            return integers.converted(x, operator.output.dtype)
    if kind in _REDUCTIONS or operator.has(Trait.MOVEMENT):
        return builder.emit(_REDUCTIONS.get(kind, kind), *inputs, **operator.attributes)
    return None


def masks_by_arithmetic(npu: Npu, block: Block) -> None:
    """Remove every BOOL tensor. A BOOL input or output becomes INT8, which has the same bytes."""
    operators = list(block.operators)
    if npu.has_bool or any(op.touches_floats or op.has(Trait.REGIONS) for op in operators):
        return
    masks: dict[Value, Value] = {}

    def as_mask(value: Value) -> Value:
        if value.dtype is DType.BOOL and value.data is not None:
            return constant(value.data, _MASK)
        return masks.get(value, value)

    with Editor(block) as editor:
        integers = Integers(editor, Bounds())
        editor.insert_at_start()
        for index, value in enumerate(block.inputs):
            if value.dtype is DType.BOOL:
                block.inputs[index] = Value(_MASK, value.shape, value.name, labels=value.labels)
                # Any byte may arrive, and a larger one than 1 could overflow a product.
                masks[value] = _is_zero(integers, block.inputs[index], False)
        for operator in operators:
            if all(v.dtype is not DType.BOOL for v in (*operator.inputs, *operator.outputs)):
                continue
            editor.insert_before(operator)
            editor.inherit(operator)
            result = _without_bool(integers, operator, [*map(as_mask, operator.inputs)])
            if result is None:
                continue
            result.labels += operator.output.labels
            if operator.output.dtype is DType.BOOL:
                masks[operator.output] = result
            else:
                editor.replace_all_uses(operator.output, result)
        for index, value in enumerate(block.outputs):
            editor.set_output(index, as_mask(value))
    remove_dead_code(block)
