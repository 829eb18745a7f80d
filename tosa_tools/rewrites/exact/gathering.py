"""Copies the pixels under a thin layer's window into channels, so that it fills the NPU's lanes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from tosa_tools.devices.ethos_u.costs import LANES, lane_cycles
from tosa_tools.ir.graph import Value
from tosa_tools.rewrites.exact.form import Form
from tosa_tools.rewrites.exact.layers import Layer, convolved, unscaled
from tosa_tools.rewrites.exact.windows import Window

_MOST_CHANNELS = 64
_MOST_FORMS = 4

# The window of the convolution that copies, and that of the layer on its result.
Split = tuple[Window, Window]


def gathered_forms(layer: Layer) -> Iterator[Form]:
    (batch, *sizes, inputs), outputs = layer.input.shape, layer.output.shape[3]
    if layer.is_depthwise or inputs >= LANES:
        return

    def cycles(rows: Window, columns: Window, inputs: int, outputs: int) -> float:
        pixels = batch * rows.count * columns.count
        return lane_cycles(pixels, (rows.taps, columns.taps), inputs, outputs)

    found = []
    for rows, columns in product(*map(_splits, layer.windows, sizes)):
        channels = rows[0].taps * columns[0].taps * inputs
        total = cycles(rows[0], columns[0], inputs, channels)
        total += cycles(rows[1], columns[1], channels, outputs)
        if channels <= _MOST_CHANNELS and total < cycles(*layer.windows, inputs, outputs):
            found.append((total, rows, columns))
    for _, rows, columns in sorted(found, key=lambda each: each[0])[:_MOST_FORMS]:
        setting = f"{rows[0].taps}x{columns[0].taps}"
        yield layer.form("gather pixels", setting, _gathered, rows, columns)


def _splits(window: Window, size: int) -> Iterator[Split]:
    """Yield ways to gather along one axis: all taps, none, or one or two strides of them."""
    yield window, Window(window.count)
    if window.taps > 1:
        yield Window(size), window
    for strides in (1, 2) if window.dilation == 1 else ():
        if 1 < (block := strides * window.stride) < window.taps:
            later = Window(window.count, -(-window.taps // block), dilation=strides)
            # The blocks that hold nothing but padding are left to the layer's own padding.
            first = max(0, (-window.start - block) // window.stride + 1)
            stop = min(later.reads.stop, -((window.start - size) // window.stride))
            if first < stop:
                yield (
                    replace(window, taps=block).for_results(range(first, stop)),
                    later.shifted(-first),
                )


def _gathered(layer: Layer, rows: Split, columns: Split) -> Value:
    (down, across), (outputs, height, width, inputs) = (rows[0], columns[0]), layer.weights.shape
    channels = down.taps * across.taps * inputs
    one_hot = np.eye(channels).reshape(channels, down.taps, across.taps, inputs)
    copied = convolved(
        layer.editor, "CONV2D", layer.input, one_hot, (down, across), layer.zero_point
    )
    weights = layer.zeros(outputs, rows[1].taps * down.taps, columns[1].taps * across.taps, inputs)
    weights[:, :height, :width] = layer.weights
    weights = weights.reshape(outputs, rows[1].taps, down.taps, columns[1].taps, -1).swapaxes(2, 3)
    weights = weights.reshape(*weights.shape[:3], channels)
    x = unscaled(layer.editor, copied, layer.zero_point)
    return layer.emit(x, weights, (rows[1], columns[1]))
