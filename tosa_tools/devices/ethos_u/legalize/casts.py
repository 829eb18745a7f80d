"""Rewrites operators that drop or flip bits, where the NPU would saturate or round otherwise."""

from tosa_tools.devices.ethos_u.legalize.integers import Integers
from tosa_tools.devices.ethos_u.npus import MAX_MUL_SHIFT, Npu
from tosa_tools.ir.bounds import Bounds, Interval
from tosa_tools.ir.builder import filled
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.types import DType


def _wrapped(integers: Integers, x: Value, dtype: DType, offset: int = 0) -> Value:
    """Return the low bits of `x + offset` as `dtype`."""
    builder, moved = integers.builder, integers.bounds[x].moved(offset)
    if moved.fits(dtype) and (dtype is DType.INT8 or not offset):
        return builder.rescale(x, dtype, zero_points=(0, offset))
    x = builder.cast(x, DType.INT32)
    if not moved.fits(DType.INT32):
        x = _remainder(integers, x, dtype.bits)
    x = integers.plus(x, offset)
    return builder.rescale(x if moved.fits(dtype) else _remainder(integers, x, dtype.bits), dtype)


def _remainder(integers: Integers, x: Value, bits: int) -> Value:
    """Subtract the nearest multiple of 2 ** bits, which leaves the low bits with their sign."""
    turns = integers.rounded_shift(x, filled(bits, DType.INT32, x.rank))
    if integers.bounds[x].moved(1 << (bits - 1)).high <= DType.INT32.limits[1]:
        return integers.apply("SUB", x, integers.apply("MUL", turns, 1 << bits))
    half = integers.apply("MUL", turns, 1 << (bits - 1))  # The whole multiple may be 2 ** 31.
    return integers.apply("SUB", integers.apply("SUB", x, half), half)


def flip_top_bit(npu: Npu, bounds: Bounds, editor: Editor, operator: Operator) -> Value | None:
    """Rewrite a BITWISE_XOR with the sign bit, which ends a Cast to uint8 or uint16, as a sum."""
    if operator.kind != "BITWISE_XOR" or npu.takes(operator.kind, dtype := operator.output.dtype):
        return None
    (x, bit), lowest = operator.inputs, dtype.limits[0]
    if dtype.bits > 16 or bit.data is None or (bit.data != lowest).any():
        return None
    if x.shape != operator.output.shape:
        return None
    if (cast := x.made_by("CAST")) and npu.saturates(cast.inputs[0].dtype, dtype):
        x = cast.inputs[0]
    return _wrapped(Integers(editor, bounds), x, dtype, lowest)


def wrap_by_arithmetic(
    npu: Npu, bounds: Bounds, editor: Editor, operator: Operator
) -> Value | None:
    """Rewrite a narrowing CAST that would saturate. One that cannot overflow is just a RESCALE."""
    if operator.kind != "CAST" or not npu.saturates(
        operator.inputs[0].dtype, operator.output.dtype
    ):
        return None
    return _wrapped(Integers(editor, bounds), operator.inputs[0], operator.output.dtype)


def floor_by_rounding(npu: Npu, bounds: Bounds, editor: Editor, operator: Operator) -> Value | None:
    """Rewrite an ARITHMETIC_RIGHT_SHIFT that rounds down, by first subtracting half a step."""
    if operator.kind != "ARITHMETIC_RIGHT_SHIFT" or operator.attributes["round"] or npu.truncates:
        return None
    integers = Integers(editor, bounds)
    x, amount = (integers.converted(value, DType.INT32) for value in operator.inputs)
    one = integers.apply("MINIMUM", amount, 1)  # A shift by 0 has no half step.
    half = integers.apply("LOGICAL_LEFT_SHIFT", one, integers.apply("SUB", amount, one))
    if not bounds[x].minus(bounds[half]).fits(DType.INT32):
        # The values that this raises are all within the lowest step.
        x = integers.apply("MAXIMUM", x, integers.apply("ADD", half, DType.INT32.limits[0]))
    result = integers.rounded_shift(integers.apply("SUB", x, half), amount)
    return integers.converted(result, operator.output.dtype)


def split_long_shift(_: Npu, bounds: Bounds, editor: Editor, operator: Operator) -> Value | None:
    """Write a MUL whose shift the NPU would round twice as a MUL and a shift.

    That can move the result by one, but the file then says what the NPU computes.
    """
    if operator.kind != "MUL" or (shift := int(operator.setting(2)[0])) <= MAX_MUL_SHIFT:
        return None
    integers, (a, b), highest = Integers(editor, bounds), operator.inputs[:2], DType.INT32.limits[1]
    if bounds[b].low < -highest:  # Only the square of the lowest INT32 would overflow.
        a = integers.clamped(a, Interval(-highest, highest))
    rest = filled(min(shift - MAX_MUL_SHIFT, 31), DType.INT32, a.rank)
    return integers.rounded_shift(editor.multiply(a, b, MAX_MUL_SHIFT), rest)
