"""Moves pixels into channels, or channels into pixels, to fill the NPU's lanes.

Both only read the same bytes in another shape, so nothing is copied.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tosa_tools.devices.ethos_u.costs import lane_cycles
from tosa_tools.devices.ethos_u.legalize.movement import cut, pad
from tosa_tools.devices.ethos_u.npus import BRICK, MAX_STRIDE
from tosa_tools.ir.graph import Value
from tosa_tools.rewrites.exact.form import Form
from tosa_tools.rewrites.exact.layers import Layer
from tosa_tools.rewrites.exact.windows import Window

_OUTPUTS = 1, 2, 3, 4, 8, 16, 32
_MOST_FORMS = 4
_SLACK = 1.5  # The estimate leaves out memory traffic, which packing also saves.


def packed_forms(layer: Layer) -> Iterator[Form]:
    """Offer to compute several neighbouring results from several neighbouring pixels at once."""
    (rows, columns), (*_, width, inputs) = layer.windows, layer.input.shape
    outputs, lines = layer.output.shape[3], layer.output.shape[0] * rows.count
    if layer.is_depthwise or min(inputs, outputs) >= BRICK:
        return

    def cycles(together: int, pixels: int) -> float:
        window = _packed_window(columns, together, pixels)
        copies = (width % pixels > 0) * layer.input.size
        copies += (columns.count % together > 0) * layer.output.size
        taps = rows.taps, window.taps
        return copies + lane_cycles(lines * window.count, taps, pixels * inputs, together * outputs)

    settings = [
        (together, together * columns.stride // stride)
        for together in _OUTPUTS
        for stride in range(1, MAX_STRIDE + 1)
        if together <= columns.count and together * columns.stride % stride == 0
    ]
    promising = [x for x in settings if x != (1, 1) and cycles(*x) < _SLACK * cycles(1, 1)]
    for together, pixels in sorted(promising, key=lambda x: cycles(*x))[:_MOST_FORMS]:
        yield layer.form("pack pixels", f"{pixels} in, {together} out", _packed, together, pixels)


def _offsets(window: Window, together: int) -> list[list[int]]:
    """List the pixel that each tap reads, for each of the first results."""
    starts = (window.start + result * window.stride for result in range(together))
    return [[*range(start, start + window.span, window.dilation)] for start in starts]


def _packed_window(window: Window, together: int, pixels: int) -> Window:
    reads = replace(window, count=together).reads
    first, last = reads[0] // pixels, reads[-1] // pixels
    count, stride = -(-window.count // together), together * window.stride // pixels
    return Window(count, last - first + 1, stride, start=first)


def _packed(layer: Layer, together: int, pixels: int) -> Value:
    editor, (rows, columns) = layer.editor, layer.windows
    (batch, height, width, inputs), outputs = layer.input.shape, layer.output.shape[3]
    window = _packed_window(columns, together, pixels)
    banded = layer.zeros(together, outputs, rows.taps, window.taps * pixels, inputs)
    for weights, offsets in zip(banded, _offsets(columns, together), strict=True):
        weights[:, :, np.subtract(offsets, window.start * pixels)] = layer.weights
    banded = banded.reshape(together * outputs, rows.taps, window.taps, pixels * inputs)
    # A whole row is padded and cut as one pixel, since a copy of thin pixels leaves lanes idle.
    x = editor.reshape(layer.input, (batch, 1, height, width * inputs))
    x = pad(editor, x, (*(0, 0) * 3, 0, -width % pixels * inputs), layer.zero_point)
    x = editor.reshape(x, (batch, height, -(-width // pixels), pixels * inputs))
    y = layer.emit(x, banded, (rows, window), np.tile(np.arange(outputs), together))
    y = editor.reshape(y, (batch, 1, rows.count, window.count * together * outputs))
    return editor.reshape(cut(editor, y, 3, 0, columns.count * outputs), layer.output.shape)


def unfolded_forms(layer: Layer) -> Iterator[Form]:
    """Offer to read a pixel as two or three narrower ones, where taps and channels leave gaps."""
    (rows, columns), inputs = layer.windows, layer.input.shape[3]
    if layer.is_depthwise or columns.dilation > 1:
        return

    def cycles(parts: int) -> float:
        taps = rows.taps, columns.taps * parts
        return lane_cycles(rows.count * columns.count, taps, inputs // parts, layer.output.shape[3])

    for parts in range(2, MAX_STRIDE // columns.stride + 1):
        if inputs % parts == 0 and cycles(parts) < cycles(1):
            yield layer.form("unfold channels", f"{parts} parts", _unfolded, parts)


def _unfolded(layer: Layer, parts: int) -> Value:
    (rows, old), (batch, height, width, inputs) = layer.windows, layer.input.shape
    x = layer.editor.reshape(layer.input, (batch, height, width * parts, inputs // parts))
    columns = Window(old.count, old.taps * parts, old.stride * parts, start=old.start * parts)
    weights = layer.weights.reshape(-1, rows.taps, columns.taps, inputs // parts)
    return layer.emit(x, weights, (rows, columns))
