"""Removes the SLICE that TOSA's exact-division rule puts before a strided 1x1 convolution."""

from tosa_tools.ir.builder import constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.passes.legalize.convolutions import zero_weights
from tosa_tools.targets.npus import Npu


def cover_remainder(_: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Replace the SLICE by a larger kernel, whose zero weights cover the last row and column.

    Vela stores whatever a SLICE reads in a slower format, which costs a ResNet 50% more cycles.
    This applies only to integer weights, so that rounding cannot disturb the zeros.
    """
    if operator.kind != "CONV2D" or (cut := operator.inputs[0].made_by("SLICE")) is None:
        return None
    (whole, start, _size), weights = cut.inputs, operator.inputs[1]
    if weights.data is None or weights.dtype.is_float or start.data is None or start.data.any():
        return None
    about = operator.attributes
    if weights.shape[1:3] != (1, 1) or about["dilation"] != (1, 1) or any(about["pad"]):
        return None
    batch, rows, columns, channels = (
        a - b for a, b in zip(whole.shape, cut.output.shape, strict=True)
    )
    if batch or channels or max(rows, columns) > 1:
        return None
    grown = zero_weights(operator, (weights.shape[0], 1 + rows, 1 + columns, weights.shape[3]))
    grown[:, :1, :1] = weights.data
    return editor.copy(operator, whole, constant(grown, weights.dtype))
