"""Takes a scaler back out of a first layer's weights.

An exporter may fold `(x - mean) / deviation` into them. With pascals beside fractions of g, they
then differ by more than 16 bits can hold, and the large means magnify their rounding.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tosa_tools.ir.builder import constant
from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.quantizer.analysis.filters import has_constant_weights
from tosa_tools.quantizer.calibration.channels import ChannelStatistics
from tosa_tools.spec.types import Array, DType

_POOR_DB = 15.0  # What weights of 8 bits leave of the layer's result. Usual ones leave 40.
_WIDEST = 64  # The largest over the least of the channels' weights, below which none is drowned.


def _peaks(layer: Operator) -> Array:
    return np.asarray(np.abs(layer.setting(1)).max((0, 1, 2)))


def find_layers(block: Block) -> list[Operator]:
    """Find the convolutions of an input whose channels have weights of very different sizes."""
    found = []
    for layer in block.operators:
        if layer.kind == "CONV2D" and has_constant_weights(layer):
            source = layer.inputs[0]
            while shuffle := source.made_by("RESHAPE", "TRANSPOSE"):
                source = shuffle.inputs[0]
            is_first = source in block.inputs and source.dtype is DType.FP32
            if is_first and layer.inputs[2].data is not None:
                peaks = _peaks(layer)
                found += [layer] * bool(
                    peaks.max() > _WIDEST * peaks.min(initial=np.inf, where=peaks > 0)
                )
    return found


def is_poor(layer: Operator, seen: ChannelStatistics) -> bool:
    weights = layer.setting(1).astype(np.float64)
    signal = np.square(weights).sum((0, 1, 2)) @ seen.variance
    steps = np.abs(weights).max((1, 2, 3)) / DType.INT8.limits[1]
    taps, energy = weights.shape[1] * weights.shape[2], seen.variance + np.square(seen.mean)
    return bool(signal < np.square(steps).sum() / 12 * taps * energy.sum() * 10 ** (_POOR_DB / 10))


def standardize(
    block: Block, layers: Sequence[Operator], seen: Mapping[Value, ChannelStatistics]
) -> None:
    """Centre each channel, and scale it by its largest weight. That needs no measured spread."""
    with Editor(block) as editor:
        for layer in layers:
            x, weights, peaks = layer.inputs[0], layer.setting(1), _peaks(layer)
            # Padding stands for zeros, which must stay what they are.
            means = (seen[x].mean * (not any(layer.attributes["pad"]))).astype(np.float32)
            bias = layer.setting(2) + weights.sum((1, 2), np.float64) @ means
            editor.insert_before(layer)
            editor.inherit(layer)
            centered = editor.emit("SUB", x, constant(means.reshape(1, 1, 1, -1)))
            scaled = editor.multiply(centered, constant(peaks.reshape(1, 1, 1, -1)))
            constants = (
                constant(a, DType.FP32) for a in (weights / np.where(peaks, peaks, 1), bias)
            )
            editor.set_inputs(layer, [scaled, *constants, *layer.inputs[3:]])
    remove_dead_code(block)
