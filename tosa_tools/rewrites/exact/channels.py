"""Regroups a layer's output channels: a depthwise layer as a dense one, a dense one in parts."""

from collections.abc import Iterator

import numpy as np

from tosa_tools.devices.ethos_u.legalize.movement import join
from tosa_tools.devices.ethos_u.npus import BRICK, Npu
from tosa_tools.ir.graph import Value
from tosa_tools.rewrites.exact.form import Form
from tosa_tools.rewrites.exact.layers import Layer

_MOST_DENSE = 32  # Channels. Beyond them, the products with zeros outweigh the idle lanes.
_MOST_PARTS = 8


def dense_forms(layer: Layer) -> Iterator[Form]:
    if layer.is_depthwise and layer.input.shape[3] <= _MOST_DENSE:
        yield layer.form("dense depthwise", "", _dense)


def _dense(layer: Layer) -> Value:
    height, width, inputs, multiplier = layer.weights.shape
    weights = layer.zeros(inputs, multiplier, height, width, inputs)
    weights[range(inputs), ..., range(inputs)] = layer.weights.transpose(2, 3, 0, 1)
    weights = weights.reshape(-1, height, width, inputs)
    return layer.emit(layer.input, weights, layer.windows, kind="CONV2D")


def split_forms(layer: Layer, npu: Npu) -> Iterator[Form]:
    """Offer parts with larger blocks of pixels, since a U85 reads the biases for each block."""
    outputs = layer.output.shape[3]
    for size in (BRICK, 2 * BRICK) if npu.is_u85 and not layer.is_depthwise else ():
        if size < outputs <= size * _MOST_PARTS and layer.output.size > outputs:
            yield layer.form("split channels", f"{size} each", _split, size)


def _split(layer: Layer, size: int) -> Value:
    outputs = layer.output.shape[3]
    parts = np.split(np.arange(outputs), range(size, outputs, size))
    results = [layer.emit(layer.input, layer.weights[x], layer.windows, x) for x in parts]
    return join(layer.editor, results, 3)
