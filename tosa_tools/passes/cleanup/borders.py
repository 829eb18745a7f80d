"""Merges slices and pads with each other, and pads with the convolution that follows."""

import numpy as np

from tosa_tools.ir.builder import shape_constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.spec.profiles import LEVEL_8K


def _merge_slice(editor: Editor, operator: Operator) -> Value | None:
    start, size = operator.setting(1), operator.setting(2)
    if earlier := editor.sole_use(operator.inputs[0], "SLICE"):
        both = shape_constant((start + earlier.setting(1)).tolist())
        return editor.copy(operator, earlier.inputs[0], both)
    if (pad := editor.sole_use(operator.inputs[0], "PAD")) is None:
        return None
    source, start = pad.inputs[0], start - pad.setting(1)[::2]
    first, last = np.maximum(start, 0), np.minimum(start + size, source.shape)
    if (last <= first).any():
        return None
    if tuple(last - first) != source.shape:
        kept = shape_constant(first.tolist()), shape_constant((last - first).tolist())
        source = editor.copy(operator, source, *kept)
    amounts = np.stack([first - start, start + size - last], 1).ravel()
    return editor.copy(pad, source, shape_constant(amounts.tolist())) if amounts.any() else source


def _absorb_pad(editor: Editor, operator: Operator) -> Value | None:
    padded = operator.inputs[0]
    reshape = padded.made_by("RESHAPE")  # A 1-D convolution has one, to add an axis.
    pad = (reshape.inputs[0] if reshape else padded).made_by("PAD")
    if pad is None or pad.setting(2)[0] != operator.setting(3)[0]:
        return None
    pairs = zip(pad.output.shape, pad.setting(1).reshape(-1, 2), strict=True)
    real = [(size, pair) for size, pair in pairs if size > 1]
    if [size for size, _ in real] != [size for size in padded.shape if size > 1]:
        return None
    amounts = np.array([real.pop(0)[1] if size > 1 else (0, 0) for size in padded.shape])
    total = amounts[1:-1].ravel() + operator.attributes["pad"]
    if amounts[[0, -1]].any() or total.max() > LEVEL_8K.kernel:
        return None
    source = editor.reshape(pad.inputs[0], (padded.shape - amounts.sum(1)).tolist())
    return editor.copy(operator, source, pad=tuple(total.tolist()))


def _merge(editor: Editor, operator: Operator) -> Value | None:
    if operator.kind in ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D"):
        return _absorb_pad(editor, operator)
    return _merge_slice(editor, operator) if operator.kind == "SLICE" else None


def merge_borders(block: Block) -> None:
    rewrite(block, _merge)
