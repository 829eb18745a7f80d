"""Avoids the SLICE of columns that TOSA requires before a strided 1x1 convolution."""

from tosa_tools.devices.ethos_u.legalize.convolutions import zero_weights
from tosa_tools.devices.ethos_u.legalize.movement import cut
from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.ir.builder import constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value


def cover_remainder(_: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Cut only rows, and cover the last column by a wider kernel with weights of zero.

    Vela keeps a tensor in its fast format only if all readers see the same width and depth.
    This applies only to integer weights, so that rounding cannot disturb the zeros.
    """
    if operator.kind != "CONV2D" or (sliced := operator.inputs[0].made_by("SLICE")) is None:
        return None
    (whole, start, _size), weights = sliced.inputs, operator.inputs[1]
    if weights.data is None or weights.dtype.is_float or start.data is None or start.data.any():
        return None
    about = operator.attributes
    if weights.shape[1:3] != (1, 1) or about["dilation"] != (1, 1) or any(about["pad"]):
        return None
    batch, _rows, columns, channels = (
        a - b for a, b in zip(whole.shape, sliced.output.shape, strict=True)
    )
    if batch or channels or columns != 1:
        return None
    grown = zero_weights(operator, (weights.shape[0], 1, 2, weights.shape[3]))
    grown[:, :, :1] = weights.data
    rows = cut(editor, whole, 1, 0, sliced.output.shape[1])
    return editor.copy(operator, rows, constant(grown, weights.dtype))
