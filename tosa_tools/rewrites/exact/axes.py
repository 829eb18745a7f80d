"""Swaps height and width. A narrow map leaves an NPU's blocks of pixels half empty."""

from collections.abc import Iterator
from functools import partial

from tosa_tools.ir.builder import shape_constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.shuffle import Shuffle
from tosa_tools.rewrites.exact.form import Form
from tosa_tools.rewrites.exact.regions import largest_regions, maps_of
from tosa_tools.rewrites.exact.windows import POOLS, WINDOWED, windows_of, with_windows

_SWAP = 0, 2, 1, 3


def swapped_forms(editor: Editor) -> Iterator[list[Form]]:
    """Offer each region that has a map or a window which is not square."""
    for region in largest_regions(editor):
        windows = [windows_of(operator) for operator in region if operator.kind in WINDOWED]
        if any(rows != columns for rows, columns in windows):
            yield [Form("swap axes", "", tuple(region), partial(_swapped, editor, region))]


def _swapped(editor: Editor, region: list[Operator]) -> Value:
    swapped: dict[Value, Value] = {}
    for operator in region:
        editor.inherit(operator)
        for x in maps_of(operator):
            swapped[x] = swapped.get(x) or editor.transpose(x, _SWAP)
        y = swapped[operator.output] = _on_swapped(editor, operator, swapped)
        if operator is not region[-1]:
            moved = (label.after(Shuffle.of(y.shape, _SWAP)) for label in operator.output.labels)
            y.labels = tuple(label for label in moved if label)
    return editor.transpose(swapped[region[-1].output], _SWAP)


def _on_swapped(editor: Editor, operator: Operator, swapped: dict[Value, Value]) -> Value:
    kind, x = operator.kind, swapped[operator.inputs[0]]
    if kind in WINDOWED:
        order = _SWAP if kind == "CONV2D" else (1, 0, 2, 3)
        weights = [] if kind in POOLS else [editor.transpose(operator.inputs[1], order)]
        return with_windows(editor, operator, x, windows_of(operator)[::-1], *weights)
    if kind in ("SLICE", "PAD"):
        settings = (operator.setting(at).reshape(4, -1) for at in (1, 2)[: 1 + (kind == "SLICE")])
        return editor.copy(
            operator, x, *(shape_constant(y[[*_SWAP]].ravel().tolist()) for y in settings)
        )
    axis = {"axis": _SWAP[operator.attributes["axis"]]} if kind == "CONCAT" else {}
    return editor.copy(operator, *(swapped.get(x, x) for x in operator.inputs), **axis)
