"""Gives a RESCALE, CLAMP or TABLE that stands alone a quick operation to be fused into.

Vela otherwise makes it the activation of a pool, which takes up to eight times as long.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tosa_tools.devices.ethos_u.npus import FILTERS
from tosa_tools.devices.ethos_u.remedies.remedies import as_product
from tosa_tools.ir.bounds import Bounds, zero_points
from tosa_tools.ir.builder import constant, filled
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.rewrites.exact.form import Form
from tosa_tools.rewrites.exact.layers import ACTIVATIONS, convolved
from tosa_tools.rewrites.exact.windows import Window
from tosa_tools.spec.types import DType


def fused_forms(editor: Editor, operator: Operator) -> Iterator[Form]:
    if operator.kind not in ACTIVATIONS or operator.is_stateful:
        return
    x, about = operator.inputs[0], operator.attributes
    if x.data is not None or about.get("input_unsigned") or about.get("output_unsigned"):
        return
    if x.dtype is DType.INT32 and operator.kind == "RESCALE" and not x.made_by(*FILTERS):
        yield Form(
            "fuse activation", "product", (operator,), partial(_as_product, editor, operator)
        )
    if x.dtype.bits > 16 or (operator.kind != "RESCALE" and editor.sole_use(x, *ACTIVATIONS)):
        return
    if operator.kind != "RESCALE" or not zero_points(operator)[0]:
        yield Form(
            "fuse activation", "product", (operator,), partial(_after_product, editor, operator)
        )
    if x.dtype is DType.INT8 and x.rank == 4:
        yield Form(
            "fuse activation", "filter", (operator,), partial(_after_filter, editor, operator)
        )


def _as_product(editor: Editor, rescale: Operator) -> Value:
    return as_product(editor, Bounds(), rescale) or editor.copy(rescale)


def _after_product(editor: Editor, operator: Operator) -> Value:
    x = operator.inputs[0]
    return _after(editor, operator, editor.multiply(x, filled(1, x.dtype, x.rank)))


def _after_filter(editor: Editor, operator: Operator) -> Value:
    x = operator.inputs[0]
    point = operator.inputs[3] if operator.kind == "RESCALE" else constant([0], x.dtype)
    ones, windows = np.ones((1, 1, x.shape[3], 1)), (Window(x.shape[1]), Window(x.shape[2]))
    return _after(editor, operator, convolved(editor, "DEPTHWISE_CONV2D", x, ones, windows, point))


def _after(editor: Editor, operator: Operator, wide: Value) -> Value:
    """Emit the operator on the same numbers in INT32, which a RESCALE finds without zero point."""
    if operator.kind == "RESCALE":
        return editor.copy(operator, wide, *operator.inputs[1:3], constant([0], DType.INT32))
    return editor.copy(operator, editor.rescale(wide, operator.inputs[0].dtype))
