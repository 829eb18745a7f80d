"""Reshapes a CONCAT so that the NPU copies each part in one operation."""

from math import prod

from tosa_tools.devices.ethos_u.npus import MAX_AXIS, Npu
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.shapes import sizes_around

_NPU_AXES = 3  # Height, width and depth. Vela repeats an operation for each index before them.
_MANY_REPEATS = 16  # Fewer cost less than the copies that the reshapes may become.


def flatten_concat(_: Npu, editor: Editor, operator: Operator) -> Value | None:
    result = operator.output
    if operator.kind != "CONCAT" or result.dtype.is_float:
        return None
    if prod(result.shape[:-_NPU_AXES]) < _MANY_REPEATS:
        return None
    outer, _size, inner = sizes = sizes_around(result.shape, axis := operator.attributes["axis"])
    if max(sizes) > MAX_AXIS:
        return None
    rest = (inner,) if inner > 1 else ()
    parts = [editor.reshape(x, (outer, x.shape[axis], *rest)) for x in operator.inputs]
    return editor.reshape(editor.copy(operator, *parts, axis=1), result.shape)
