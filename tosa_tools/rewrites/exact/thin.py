"""Reads each row of a tensor with few channels as one pixel, for copies and elementwise work.

An NPU takes as long for one channel as for eight.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from tosa_tools.devices.ethos_u.cheap_forms import SMALL_TENSOR
from tosa_tools.devices.ethos_u.costs import LANES
from tosa_tools.devices.ethos_u.npus import FILTERS, MAX_AXIS
from tosa_tools.ir.builder import shape_constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.rewrites.exact.form import Form
from tosa_tools.rewrites.exact.layers import ACTIVATIONS
from tosa_tools.rewrites.exact.regions import largest_regions, maps_of
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Shape

_NAME = "rows as pixels"
_COPIES = "PAD", "SLICE", "CONCAT"


def thin_forms(editor: Editor) -> Iterator[list[Form]]:
    for region in largest_regions(editor, partial(_suits_rows, editor)):
        yield [Form(_NAME, "", tuple(region), partial(_in_rows, editor, region))]
    for operator in editor.block.operators:
        is_stack = operator.kind == "CONCAT" and len(operator.inputs) == operator.output.shape[-1]
        if is_stack and _is_thin(x := operator.inputs[0]) and x.shape[-1] < len(operator.inputs):
            yield [Form(_NAME, "stacked", (operator,), partial(_stacked, editor, operator))]


def _is_thin(x: Value) -> bool:
    is_large = x.size > SMALL_TENSOR and x.rank > 1 and x.variable is None
    return is_large and x.shape[-1] < LANES and x.shape[-1] < _as_rows(x.shape)[-1] <= MAX_AXIS


def _as_rows(shape: Shape) -> Shape:
    return 1, *shape[:-2], shape[-2] * shape[-1]


def _suits_rows(editor: Editor, operator: Operator) -> bool:
    """Return whether it treats all channels of a thin tensor alike, outside any layer."""
    if operator.kind in _COPIES:
        return _is_thin(y := operator.output) and operator.inputs[0].shape[3] == y.shape[3]
    if not (operator.has(Trait.ELEMENTWISE) or operator.kind == "RESCALE"):
        return False
    y, first = operator.output, operator
    while first.kind in ACTIVATIONS and (
        before := editor.sole_use(first.inputs[0], *ACTIVATIONS, *FILTERS)
    ):
        first = before
    is_alike = all(x.size == 1 or x.shape == y.shape for x in maps_of(operator))
    is_alike &= not operator.attributes.get("per_channel") and operator.inputs[0].dtype.bits <= 32
    return is_alike and _is_thin(y) and first.kind not in FILTERS


def _in_rows(editor: Editor, region: Sequence[Operator]) -> Value:
    rows: dict[Value, Value] = {}
    for operator in region:
        editor.inherit(operator)
        for x in maps_of(operator):
            rows[x] = rows.get(x) or editor.reshape(x, _as_rows(x.shape))
        y = rows[operator.output] = _on_rows(
            editor, operator, [rows.get(x, x) for x in operator.inputs]
        )
        if operator is not region[-1]:
            y.labels = tuple(
                x for x in operator.output.labels if not (x.params and x.params.channel_scales)
            )
    return editor.reshape(y, region[-1].output.shape)


def _on_rows(editor: Editor, operator: Operator, operands: list[Value]) -> Value:
    shape = operator.output.shape
    if operator.kind == "CONCAT":
        return editor.copy(operator, *operands, axis=operator.attributes["axis"] + 1)
    if operator.kind in _COPIES:  # The starts of a SLICE, or the amounts of a PAD.
        given = operator.setting(1).reshape(4, -1)
        operands[1] = shape_constant(
            np.concatenate([0 * given[3], *given[:2], given[2] * shape[3]]).tolist()
        )
    if operator.kind == "SLICE":
        operands[2] = shape_constant(_as_rows(shape))
    return editor.copy(operator, *operands)


def _stacked(editor: Editor, concat: Operator) -> Value:
    """Join single channels as rows, and then transpose them into place."""
    width = concat.output.shape[-2]
    rows = [editor.reshape(x, (1, x.size // width, 1, width)) for x in concat.inputs]
    joined = editor.transpose(editor.copy(concat, *rows, axis=2), (0, 1, 3, 2))
    return editor.reshape(joined, concat.output.shape)
