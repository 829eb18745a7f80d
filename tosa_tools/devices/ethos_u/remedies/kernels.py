"""Gives a convolution or a pool another kernel, padding or batch, without changing its result."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from tosa_tools.devices.ethos_u.hazards.padding import kernel_spans, kernel_taps, most_padding
from tosa_tools.devices.ethos_u.legalize.convolutions import zero_weights
from tosa_tools.devices.ethos_u.legalize.movement import cut, every_nth, join, pad, spans
from tosa_tools.devices.ethos_u.npus import FILTERS, effective_stride
from tosa_tools.ir.builder import constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.finalize import ConstantPool
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import DType


def pad_excess(editor: Editor, operator: Operator) -> Value:
    """Move the padding that the NPU cannot do into a PAD.

    The operator keeps the rest, and Vela folds no PAD into an operator that has padding.
    """
    x, pads = operator.inputs[0], operator.attributes["pad"]
    kept = (*pads[:-4], *map(min, pads[-4:], most_padding(operator)))
    excess = (whole - part for whole, part in zip(pads, kept, strict=True))
    is_filter = operator.kind in FILTERS
    fill = operator.inputs[3] if is_filter else constant([x.dtype.limits[0]], x.dtype)
    return editor.copy(operator, pad(editor, x, (0, 0, *excess), fill), pad=kept)


def _grown_weights(operator: Operator, added: Sequence[int], offset: int = 0) -> Value:
    """Append rows and columns of zero weights, and store all of them `offset` steps higher."""
    weights = operator.setting(1)
    shape, first = weights.shape, 0 if operator.kind == "DEPTHWISE_CONV2D" else weights.ndim - 3
    for axis, taps in enumerate(added, first):
        shape = with_size(shape, axis, shape[axis] + taps)
    grown = zero_weights(operator, shape)
    grown[tuple(map(slice, weights.shape))] = weights
    return constant(grown.astype(np.int16) + offset, operator.inputs[1].dtype)


def _with_zero_taps(
    editor: Editor, operator: Operator, added: Sequence[int], offset: int = 0
) -> Value:
    """Emit a convolution with `_grown_weights`, and with the padding that the new taps read."""
    pads, dilation = (list(operator.attributes[name]) for name in ("pad", "dilation"))
    for axis, (_, gap) in enumerate(kernel_taps(operator)):
        dilation[axis - 2] = gap
        pads[2 * axis - 3] += added[axis] * gap
    x, _, bias, x_point, point = operator.inputs
    point = constant(operator.setting(4).astype(np.int16) + offset, point.dtype)
    operands = x, _grown_weights(operator, added, offset), bias, x_point, point
    return editor.copy(operator, *operands, pad=tuple(pads), dilation=tuple(dilation))


class WeightVariants:
    """Stores the same weights in bytes that no other convolution of a block has.

    Moving them together with their zero point costs nothing, as far as INT8 has room. After that,
    the kernel gets columns of zeros.
    """

    def __init__(self, block: Block) -> None:
        self._pool = ConstantPool()
        self._chosen: dict[tuple[Value, int, int], tuple[int, int]] = {}
        for operator in block.operators:
            if operator.kind in FILTERS and operator.inputs[1].data is not None:
                self._pool.first_like(operator.inputs[1])

    def emit(self, editor: Editor, operator: Operator, variant: int) -> Value:
        """Emit the convolution. Those with equal weights and the same variant stay equal."""
        key = self._pool.first_like(operator.inputs[1]), int(operator.setting(4)[0]), variant
        if key not in self._chosen:
            self._chosen[key] = self._unused(operator)
        columns, offset = self._chosen[key]
        return _with_zero_taps(editor, operator, (0, columns), offset)

    def _unused(self, operator: Operator) -> tuple[int, int]:
        offsets = [0]
        if operator.inputs[1].dtype is DType.INT8:
            stored = np.append(operator.setting(1), operator.setting(4))
            offsets = sorted(range(-128 - int(stored.min()), 128 - int(stored.max())), key=abs)
        return next(
            (columns, offset)
            for columns in count()
            for offset in offsets
            if self._pool.first_like(new := _grown_weights(operator, (0, columns), offset)) is new
        )


def cover_stride(editor: Editor, operator: Operator) -> Value:
    """Leave no input between two windows.

    A convolution gets more weights, which are zero. A pool computes more windows, and drops them.
    """
    strides = effective_stride(operator.attributes["stride"], operator.output.shape)
    extents = kernel_spans(operator)
    if operator.kind in FILTERS:
        axes = zip(strides, extents, kernel_taps(operator), strict=True)
        added = [max(0, -((span - stride) // gap)) for stride, span, (_, gap) in axes]
        return _with_zero_taps(editor, operator, added)
    dense = tuple(
        stride if stride <= span else 1 for stride, span in zip(strides, extents, strict=True)
    )
    y = editor.copy(operator, stride=dense)
    for axis, (stride, step) in enumerate(zip(strides, dense, strict=True), 1):
        y = every_nth(editor, y, axis, range(0, y.shape[axis], stride // step))
    return y


def split_batch(editor: Editor, operator: Operator) -> Value:
    x = operator.inputs[0]
    images = (cut(editor, x, 0, *span) for span in spans(x.shape[0], 1))
    return join(editor, [editor.copy(operator, image) for image in images], 0)
