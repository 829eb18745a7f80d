"""Splits reductions that are larger than one operation of the NPU."""

from tosa_tools.devices.ethos_u.legalize.movement import cut, join, pad, spans
from tosa_tools.devices.ethos_u.npus import MAX_AXIS, Npu
from tosa_tools.ir.builder import zero
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.shapes import sizes_around

_MOST_ROWS = 4096


def split_long_sum(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Sum an axis that is too long as rows, and then sum the rows.

    Vela would split it too, but it would store the partial sums in the type of a fused RESCALE.
    """
    if operator.kind != "REDUCE_SUM" or (x := operator.inputs[0]).dtype.is_float:
        return None
    outer, size, inner = sizes_around(x.shape, operator.attributes["axis"])
    if size <= MAX_AXIS:
        return None
    fewest = -(-size // MAX_AXIS)
    rows = next((count for count in range(fewest, _MOST_ROWS) if size % count == 0), fewest)
    rest = (inner,) if inner > 1 else ()  # The last axis is the one that needs no transpose.
    x = editor.reshape(x, (outer, size, *rest))
    x = pad(editor, x, (0, 0, 0, -size % rows), zero(x.dtype))
    x = editor.reshape(x, (outer * rows, x.shape[1] // rows, *rest))
    sums = editor.reshape(editor.copy(operator, x, axis=1), (outer, rows, *rest))
    return editor.reshape(editor.copy(operator, sums, axis=1), operator.output.shape)


def split_argmax(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Search the rows of an ARGMAX over the last axis in groups, if there are too many."""
    if operator.kind != "ARGMAX" or npu.takes_argmax_rows(count := operator.output.size):
        return None
    x = operator.inputs[0]
    if operator.attributes["axis"] != x.rank - 1:
        return None
    rows = editor.reshape(x, (count, x.shape[-1]))
    groups = [cut(editor, rows, 0, *span) for span in spans(count, MAX_AXIS)]
    indices = [editor.copy(operator, group, axis=1) for group in groups]
    return editor.reshape(join(editor, indices, 0), operator.output.shape)
