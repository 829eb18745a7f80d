"""Rewrites SELECT and ARGMAX as arithmetic, for an NPU without comparisons.

The rewrites rely on the NPU's data always being finite.
"""

import numpy as np

from tosa_tools.devices.ethos_u.legalize.movement import known
from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.ir.builder import Builder, constant, filled
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import Array, DType


def _masked(builder: Builder, x: Value, mask: Array, dtype: DType) -> Value:
    """Return `x` as `dtype`, with zeros outside the constant mask."""
    if x.data is not None:
        return constant(np.where(mask, x.data, 0), dtype)
    return builder.multiply(builder.cast(x, dtype), constant(mask, dtype))


def _blend(builder: Builder, operator: Operator, mask: Array) -> Value:
    """Rewrite a SELECT that has a constant mask as the sum of its two masked operands."""
    (_, chosen, other), result = operator.inputs, operator.output
    dtype = result.dtype if result.dtype.is_float else DType.INT32
    terms = _masked(builder, chosen, mask, dtype), _masked(builder, other, ~mask, dtype)
    needed = [term for term in terms if term.data is None or term.data.any()]
    is_alone = len(needed) == 1 and needed[0].shape == result.shape
    total = needed[0] if is_alone else builder.emit("ADD", *terms)
    return total if dtype is result.dtype else builder.rescale(total, result.dtype)


def _is_zero(value: Value) -> bool:
    return value.data is not None and not value.data.any()


def _leaky_relu(builder: Builder, operator: Operator) -> Value | None:
    """Rewrite a SELECT that computes a leaky ReLU, or return None if it does not.

    It matches `x * slope` below zero and `x` above, whichever way round the comparison is written.
    """
    test = operator.inputs[0].made_by("GREATER", "GREATER_EQUAL")
    if test is None:
        return None
    (larger, smaller), (_, chosen, other) = test.inputs, operator.inputs
    if _is_zero(larger) and smaller is other:
        x, scaled = other, chosen
    elif _is_zero(smaller) and larger is chosen:
        x, scaled = chosen, other
    else:
        return None
    product = scaled.made_by("MUL")
    if product is None or x not in product.inputs[:2] or scaled.shape != operator.output.shape:
        return None
    slope = product.inputs[1 if product.inputs[0] is x else 0]
    if slope.data is not None and (slope.data <= 1).all():
        return builder.emit("MAXIMUM", x, scaled)
    origin = filled(0, x.dtype, x.rank)
    below = builder.multiply(builder.emit("MINIMUM", x, origin), slope)
    return builder.emit("ADD", builder.emit("MAXIMUM", x, origin), below)


def select_by_arithmetic(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    if operator.kind != "SELECT" or npu.has_bool or operator.output.dtype is DType.BOOL:
        return None
    if (mask := known(operator.inputs[0])) is not None:
        return _blend(editor, operator, mask)
    return _leaky_relu(editor, operator) if operator.output.dtype.is_float else None


def argmax_by_arithmetic(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Rewrite an integer ARGMAX that the NPU cannot do with REDUCE_MAX and arithmetic.

    Each maximum is marked with its distance from the end, so that the first has the largest mark.
    """
    if operator.kind != "ARGMAX" or npu.argmax_length is None:
        return None
    x, axis = operator.inputs[0], operator.attributes["axis"]
    size, wide = x.shape[axis], DType.INT32
    is_native = npu.takes("ARGMAX", x.dtype) and size <= npu.argmax_length
    if is_native or x.dtype.is_float or size > DType.INT16.limits[1]:
        return None
    peak = editor.cast(editor.emit("REDUCE_MAX", x, axis=axis), wide)
    just_below = editor.emit("SUB", peak, filled(1, wide, x.rank))
    excess = editor.emit("SUB", editor.cast(x, wide), just_below)
    is_peak = editor.emit("MAXIMUM", excess, filled(0, wide, x.rank))
    distances = np.arange(size, 0, -1).reshape(with_size((1,) * x.rank, axis, size))
    marks = editor.rescale(editor.multiply(is_peak, constant(distances, wide)), DType.INT16)
    largest = editor.cast(editor.emit("REDUCE_MAX", marks, axis=axis), wide)
    index = editor.emit("SUB", filled(size, wide, x.rank), largest)
    return editor.reshape(index, operator.output.shape)
