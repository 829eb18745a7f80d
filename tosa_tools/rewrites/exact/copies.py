"""Copies the operands of a CONCAT with a filter, which takes half the time of Vela's own copy."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from tosa_tools.devices.ethos_u.cheap_forms import SMALL_TENSOR
from tosa_tools.ir.builder import constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.rewrites.exact.form import Form
from tosa_tools.rewrites.exact.layers import convolved, unscaled
from tosa_tools.rewrites.exact.windows import Window
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType


def copy_forms(editor: Editor, operator: Operator) -> Iterator[Form]:
    if operator.kind == "CONCAT" and any(_needs_a_copy(editor, x) for x in operator.inputs):
        yield Form("copy as a filter", "", (operator,), partial(_joined, editor, operator))


def _joined(editor: Editor, concat: Operator) -> Value:
    return editor.copy(concat, *[written_anew(editor, x) for x in concat.inputs])


def _needs_a_copy(editor: Editor, x: Value) -> bool:
    """Return whether it is a map that its producer cannot write straight into a CONCAT."""
    if x.dtype is not DType.INT8 or x.rank != 4 or x.size <= SMALL_TENSOR or x.data is not None:
        return False
    return not x.producer or x.producer.has(Trait.MOVEMENT) or editor.use_count(x) > 1


def written_anew(editor: Editor, x: Value) -> Value:
    if not _needs_a_copy(editor, x):
        return x
    _, height, width, channels = x.shape
    ones, none = np.ones((1, 1, channels, 1)), constant([0], DType.INT8)
    windows = Window(height), Window(width)
    return unscaled(editor, convolved(editor, "DEPTHWISE_CONV2D", x, ones, windows, none), none)
