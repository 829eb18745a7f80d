"""Rewrites convolutions and pools whose stride exceeds the NPU's limit.

Vela refuses them, or computes each pixel separately.
"""

from math import prod

import numpy as np

from tosa_tools.devices.ethos_u.legalize.convolutions import as_conv2d, zero_weights
from tosa_tools.devices.ethos_u.legalize.movement import cut, every_nth, pad, swap_middle
from tosa_tools.devices.ethos_u.npus import MAX_STRIDE, Npu, effective_stride
from tosa_tools.ir.builder import constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import Array, DType

_WINDOWED = ("CONV2D", "DEPTHWISE_CONV2D", "AVG_POOL2D", "MAX_POOL2D")


def exceeds_max_stride(operator: Operator, *kinds: str) -> bool:
    return operator.kind in kinds and max(operator.attributes["stride"]) > MAX_STRIDE


def _native_part(stride: int) -> int:
    """Return the largest factor of the stride that the NPU supports."""
    return max(factor for factor in range(1, MAX_STRIDE + 1) if stride % factor == 0)


def drop_idle_strides(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Set the stride to 1 along an axis that has a single window, where it has no effect."""
    if not exceeds_max_stride(operator, *_WINDOWED):
        return None
    stride = effective_stride(operator.attributes["stride"], operator.output.shape)
    return editor.copy(operator, stride=stride)


def densify_depthwise(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Rewrite a DEPTHWISE_CONV2D with a large stride and few channels as a CONV2D.

    With few channels, the products with zeros cost less than the extra windows that
    `thin_out_afterwards` would compute and drop.
    """
    if not exceeds_max_stride(operator, "DEPTHWISE_CONV2D"):
        return None
    x, weights, bias = operator.inputs[:3]
    waste = prod(step // _native_part(step) for step in operator.attributes["stride"])
    if weights.data is None or x.shape[3] > waste:
        return None
    height, width, channels, multiplier = weights.shape
    dense = zero_weights(operator, (channels, multiplier, height, width, channels))
    for channel in range(channels):
        dense[channel, ..., channel] = weights.data[:, :, channel].transpose(2, 0, 1)
    window = {name: operator.attributes[name] for name in ("stride", "dilation", "pad")}
    kernel = constant(dense.reshape(-1, *dense.shape[2:]), weights.dtype)
    return as_conv2d(editor, operator, x, kernel, bias, **window)


def _fold_weights(operator: Operator, weights: Array, axis: int) -> Array:
    """Split a kernel axis into taps and phases (positions within a stride).

    The result is [..., taps, ..., phases, channels], without the phases that lie beyond the kernel.
    """
    step, gap = (operator.attributes[name][axis - 1] for name in ("stride", "dilation"))
    span = (weights.shape[axis] - 1) * gap + 1
    taps, phases = -(-span // step), min(span, step)
    spread = zero_weights(operator, with_size(weights.shape, axis, taps * phases))
    spread[(*(slice(None),) * axis, slice(0, span, gap))] = weights
    return np.moveaxis(spread.reshape(with_size(weights.shape, axis, taps, phases)), axis + 1, 3)


def _fold_input(editor: Editor, x: Value, axis: int, step: int, phases: int) -> Value:
    """Move the first `phases` of every `step` elements along the axis into the channels."""
    count, channels = x.shape[axis] // step, x.shape[3]
    outer, between = prod(x.shape[:axis]) * count, prod(x.shape[axis + 1 : 3])
    rows = cut(editor, editor.reshape(x, (outer, step, between * channels)), 1, 0, phases)
    folded = swap_middle(editor, rows, (outer, phases, between, channels))
    return editor.reshape(folded, (*with_size(x.shape[:3], axis, count), phases * channels))


def fold_strides(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Rewrite a CONV2D with a large stride as a space-to-depth and a CONV2D with a stride of 1."""
    if not exceeds_max_stride(operator, "CONV2D") or (weights := operator.inputs[1].data) is None:
        return None
    x = operator.inputs[0]
    stride, dilation, pads = (list(operator.attributes[n]) for n in ("stride", "dilation", "pad"))
    for axis in (2, 1):
        if (step := stride[axis - 1]) <= MAX_STRIDE:
            continue
        folded = _fold_weights(operator, weights, axis)
        weights = folded.reshape(*folded.shape[:3], -1)
        length = (operator.output.shape[axis] + weights.shape[axis] - 1) * step
        before = pads[2 * axis - 2]
        amounts = *(0, 0) * axis, before, length - before - x.shape[axis]
        x = pad(editor, x, amounts, operator.inputs[3])
        x = _fold_input(editor, x, axis, step, folded.shape[3])
        stride[axis - 1] = dilation[axis - 1] = 1
        pads[2 * axis - 2 : 2 * axis] = 0, 0
    window = {"stride": tuple(stride), "dilation": tuple(dilation), "pad": tuple(pads)}
    return editor.copy(operator, x, constant(weights, operator.inputs[1].dtype), **window)


def thin_out_afterwards(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Compute the windows at a stride that the NPU supports, and keep only the wanted ones.

    No operator moves an INT48, so such sums are thinned out after their RESCALE.
    """
    is_after_sums = operator.kind == "RESCALE" and operator.inputs[0].dtype is DType.INT48
    windowed = (is_after_sums and operator.inputs[0].producer) or operator
    if not exceeds_max_stride(windowed, "DEPTHWISE_CONV2D", "AVG_POOL2D", "MAX_POOL2D"):
        return None
    if operator.output.dtype is DType.INT48:
        return None
    stride = windowed.attributes["stride"]
    y = editor.copy(windowed, stride=tuple(map(_native_part, stride)))
    y = editor.copy(operator, y) if is_after_sums else y
    for axis, step in enumerate(stride, 1):
        y = every_nth(editor, y, axis, range(0, y.shape[axis], step // _native_part(step)))
    return y
