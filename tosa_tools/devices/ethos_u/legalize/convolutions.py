"""Rewrites convolutions into forms that an NPU has. Weights are only moved and zero-padded."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tosa_tools.devices.ethos_u.legalize.movement import cut, every_nth, join, pad, swap_middle
from tosa_tools.devices.ethos_u.limits import transpose_conv_limits
from tosa_tools.devices.ethos_u.npus import FILTERS, MAX_STRIDE, Npu
from tosa_tools.ir.budget import check_allocation
from tosa_tools.ir.builder import constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.types import Array, DType

_SHORT_SUM = 256  # Terms. They take less time than a RESCALE by channel that stands alone.


def zero_weights(operator: Operator, shape: Sequence[int]) -> Array:
    """Return an array filled with the weights' zero point, which stands for zero."""
    point = operator.setting(4)
    check_allocation(shape, point.itemsize)
    return np.full(shape, point[0], point.dtype)


def as_conv2d(
    editor: Editor, operator: Operator, x: Value, weights: Value, bias: Value, **window: Any
) -> Value:
    """Emit a CONV2D with the zero points and the types of another convolution."""
    operands = x, weights, bias, *operator.inputs[3:]
    attributes: dict[str, Any] = {"stride": (1, 1), "dilation": (1, 1), "pad": (0,) * 4} | window
    return editor.emit("CONV2D", *operands, acc_type=operator.attributes["acc_type"], **attributes)


def flatten_conv3d(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Rewrite a CONV3D that the NPU cannot do as a CONV2D.

    The depth planes under a window become channels, and the output's planes become the batch.
    """
    if operator.kind != "CONV3D":
        return None
    weights, bias = operator.inputs[1:3]
    is_constant = weights.data is not None and bias.data is not None
    stride, dilation, pads = (operator.attributes[name] for name in ("stride", "dilation", "pad"))
    if is_constant and npu.takes("CONV3D", DType.INT16) and max(stride[1:]) <= MAX_STRIDE:
        return None
    x = pad(editor, operator.inputs[0], (0, 0, *pads[:2]), operator.inputs[3])
    batch, depth = operator.output.shape[:2]
    starts = range(0, weights.shape[1] * dilation[0], dilation[0])
    planes = [range(start, start + depth * stride[0], stride[0]) for start in starts]
    x = join(editor, [every_nth(editor, x, 1, picked) for picked in planes], 4)
    x = editor.reshape(x, (batch * depth, *x.shape[2:]))
    weights = editor.transpose(weights, (0, 2, 3, 1, 4))
    weights = editor.reshape(weights, (*weights.shape[:3], x.shape[3]))
    window = {"stride": stride[1:], "dilation": dilation[1:], "pad": pads[2:]}
    result = as_conv2d(editor, operator, x, weights, bias, **window)
    return editor.reshape(result, operator.output.shape)


def _filters_by_phase(operator: Operator, weights: Array) -> Array:
    """Split the weights into one small filter per output channel and position within a stride."""
    (count, height, width, channels), (down, across) = weights.shape, operator.attributes["stride"]
    rows, columns = -(-height // down), -(-width // across)
    whole = zero_weights(operator, (count, rows * down, columns * across, channels))
    whole[:, :height, :width] = weights
    phases = whole.reshape(count, rows, down, columns, across, channels)[:, ::-1, :, ::-1]
    return phases.transpose(2, 4, 0, 1, 3, 5).reshape(-1, rows, columns, channels)


def untranspose_convolution(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Rewrite a TRANSPOSE_CONV2D that the NPU cannot do as a CONV2D."""
    if operator.kind != "TRANSPOSE_CONV2D":
        return None
    x = operator.inputs[0]
    widest = DType.INT16 if x.dtype.is_float else x.dtype
    if npu.takes(operator.kind, widest) and not any(transpose_conv_limits(npu, operator)):
        return None
    return convolve_by_phase(editor, operator)


def convolve_by_phase(editor: Editor, operator: Operator) -> Value | None:
    """Rewrite a TRANSPOSE_CONV2D with constant weights as a CONV2D and a depth-to-space.

    The CONV2D computes each position within a stride as extra channels, which are then interleaved.
    """
    x, weights, bias = operator.inputs[0], operator.inputs[1].data, operator.inputs[2].data
    if weights is None or bias is None or operator.output.dtype is DType.INT48:
        return None  # No operator can move an INT48.
    stride, sizes = operator.attributes["stride"], operator.output.shape
    filters, pads, skipped = _filters_by_phase(operator, weights), [], {}
    for axis, step in enumerate(stride, 1):
        start = -operator.attributes["out_pad"][2 * axis - 2]
        first, skipped[axis] = divmod(start, step)
        last = (start + sizes[axis] - 1) // step
        pads += [filters.shape[axis] - 1 - first, last + 1 - x.shape[axis]]
    biases = constant(np.resize(bias, len(filters)), operator.inputs[2].dtype)
    kernel = constant(filters, operator.inputs[1].dtype)
    y = as_conv2d(editor, operator, x, kernel, biases, pad=tuple(pads))
    (batch, rows, columns, _), (down, across) = y.shape, stride
    y = swap_middle(editor, y, (batch * rows, columns, down, across * sizes[3]))
    y = editor.reshape(y, (batch, rows * down, columns * across, sizes[3]))
    for axis, start in skipped.items():
        y = cut(editor, y, axis, start, sizes[axis])
    return y


def repeat_wide_sums(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Give each RESCALE of a sum its own convolution, if storing it is impossible or slower."""
    total = operator.inputs[0] if operator.kind == "RESCALE" else None
    if not (total and (producer := total.made_by(*FILTERS))) or editor.use_count(total) == 1:
        return None
    is_short = producer.inputs[1].size <= _SHORT_SUM * total.shape[-1]
    if (is_short and operator.attributes["per_channel"]) or (
        total.dtype is DType.INT48 and not npu.stores_int48
    ):
        return editor.copy(operator, editor.copy(producer))
    return None
