"""Removes a large dilation. Vela makes an operation of each of its phases."""

from collections.abc import Iterator
from itertools import product

from tosa_tools.devices.ethos_u.legalize.movement import cut, join, pad
from tosa_tools.ir.graph import Value
from tosa_tools.rewrites.exact.form import Form
from tosa_tools.rewrites.exact.layers import Layer
from tosa_tools.rewrites.exact.windows import Window

_MAX_DILATION = 2  # What the hardware has.


def _time_axis(layer: Layer) -> int | None:
    """Return the only axis that has taps, if they are far apart and nothing lies before it."""
    rows, columns = layer.windows
    if columns == Window(layer.input.shape[2]):
        axis, window = 1, rows
    elif rows == Window(1) and layer.input.shape[1] == 1:
        axis, window = 2, columns
    else:
        return None
    return axis if window.dilation > _MAX_DILATION and window.stride == 1 else None


def row_forms(layer: Layer) -> Iterator[Form]:
    """Offer to break a sequence into rows of one dilation, so that the taps are in one column."""
    if axis := _time_axis(layer):
        yield layer.form("dilation as rows", "", _as_rows, axis)


def _as_rows(layer: Layer, axis: int) -> Value:
    editor, window, x = layer.editor, layer.windows[axis - 1], layer.input
    step, batch = window.dilation, x.shape[0]
    before = -window.start % step
    x = pad(editor, x, (*(0, 0) * axis, before, -(before + x.shape[axis]) % step), layer.zero_point)
    width = step * x.shape[2] if axis == 1 else step
    x = editor.reshape(x, (batch, x.shape[axis] // step, width, x.shape[3]))
    rows = Window(-(-window.count // step), window.taps, start=(window.start + before) // step)
    first = 0 if layer.is_depthwise else 1
    weights = layer.weights if axis == 1 else layer.weights.swapaxes(first, first + 1)
    y = layer.emit(x, weights, (rows, Window(width)))
    shape = [*layer.output.shape]
    shape[axis] = rows.count * step
    return cut(editor, editor.reshape(y, shape), axis, 0, window.count)


def slice_forms(layer: Layer) -> Iterator[Form]:
    """Offer to join a shifted slice for each tap, and to filter those without a dilation."""
    is_plain = not layer.is_depthwise and all(window.stride == 1 for window in layer.windows)
    if is_plain and max(window.dilation for window in layer.windows) > _MAX_DILATION:
        yield layer.form("dilation as slices", "", _as_slices)


def _as_slices(layer: Layer) -> Value:
    editor, (rows, columns) = layer.editor, layer.windows
    x = pad(editor, layer.input, (0, 0, *layer.convolution.attributes["pad"]), layer.zero_point)
    starts = product(*(range(0, each.span, each.dilation) for each in (rows, columns)))
    slices = [
        cut(editor, cut(editor, x, 1, top, rows.count), 2, left, columns.count)
        for top, left in starts
    ]
    weights = layer.weights.reshape(len(layer.weights), 1, 1, -1)
    return layer.emit(join(editor, slices, 3), weights, (Window(rows.count), Window(columns.count)))
