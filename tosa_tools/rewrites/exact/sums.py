"""Computes a mean or an ADD with a depthwise filter, whose results an NPU gives faster."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from math import frexp, prod

import numpy as np

from tosa_tools.devices.ethos_u.cheap_forms import MAX_WINDOW
from tosa_tools.devices.ethos_u.costs import LANES
from tosa_tools.devices.ethos_u.npus import BRICK
from tosa_tools.ir.bounds import scale_factors, zero_points
from tosa_tools.ir.builder import constant
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.rewrites.exact.copies import written_anew
from tosa_tools.rewrites.exact.form import Form
from tosa_tools.rewrites.exact.layers import (
    Layer,
    convolved,
    operation_ending_at,
    rescaled,
)
from tosa_tools.rewrites.exact.windows import Window, windows_of
from tosa_tools.spec.types import DType

_NUDGES = 0, 16, -16, 64, -64  # Of a multiplier, to tip the results that lie next to a tie.
_LEAST_SHIFT = 18  # RESCALE requires its input to fit in so many bits.


def mean_forms(editor: Editor, pool: Operator) -> Iterator[Form]:
    if pool.kind != "AVG_POOL2D" or pool.output.dtype is not DType.INT8:
        return
    if not any(pool.attributes["pad"]) and 1 < prod(pool.attributes["kernel"]) <= MAX_WINDOW:
        for depth in pool.output.shape[3], *_depths(pool):
            emit = partial(_mean, editor, pool, depth)
            yield Form("mean as a filter", f"{depth} channels", (pool,), emit)


def _depths(operator: Operator) -> list[int]:
    """List the channels that a sum over all pixels may keep together. The rest become pixels."""
    _, *sizes, channels = operator.inputs[0].shape
    pairs = zip(windows_of(operator), sizes, strict=True)
    if any(window.taps != size or window.reads != range(size) for window, size in pairs):
        return []
    return [depth for depth in (LANES, BRICK) if channels % depth == 0 and channels > depth]


def _in_columns(editor: Editor, x: Value, depth: int) -> tuple[Value, tuple[Window, Window]]:
    batch, height, width, channels = x.shape
    x = editor.reshape(x, (batch, height * width, channels // depth, depth))
    return x, (Window(1, height * width), Window(channels // depth))


def _mean(editor: Editor, pool: Operator, depth: int) -> Value:
    x, windows, count = pool.inputs[0], windows_of(pool), prod(pool.attributes["kernel"])
    if depth < x.shape[3]:
        x, windows = _in_columns(editor, x, depth)
    ones = np.ones((windows[0].taps, windows[1].taps, depth, 1))
    total = convolved(editor, "DEPTHWISE_CONV2D", x, ones, windows, pool.inputs[1])
    bits = (count - 1).bit_length()  # This is the specification's `reciprocal_scale`.
    scale = [(((1 << 30) + 1) << bits) // count], [30 + bits]
    mean = editor.rescale(total, DType.INT8, *scale, (0, int(pool.setting(2)[0])))
    return editor.reshape(mean, pool.output.shape)


def column_forms(layer: Layer) -> Iterator[Form]:
    """Offer the same for a mean that is a filter already, since all its channels are alike."""
    if not layer.is_depthwise or layer.weights.shape[3] > 1 or np.ptp(layer.weights, 2).any():
        return
    is_by_channel = any(op.attributes.get("per_channel") for op in layer.activations)
    if not (is_by_channel or np.ptp(layer.convolution.setting(2))):
        for depth in _depths(layer.convolution):
            yield layer.form("mean as a filter", f"{depth} channels", _summed_in_columns, depth)


def _summed_in_columns(layer: Layer, depth: int) -> Value:
    x, windows = _in_columns(layer.editor, layer.input, depth)
    weights = layer.weights[:, :, :depth].reshape(-1, 1, depth, 1)
    return layer.editor.reshape(
        layer.emit(x, weights, windows, np.arange(depth)), layer.output.shape
    )


@dataclass(frozen=True)
class _Taps:
    weights: tuple[int, int]
    bias: int
    multiplier: int
    shift: int


def add_forms(editor: Editor, last: Operator) -> Iterator[Form]:
    """Offer a filter of two taps for a sum of INT8 tensors, if one gives all the same results."""
    chain = operation_ending_at(editor, last, "ADD", "SUB")
    if len(chain) < 2 or (total := chain[0].output).rank != 4:
        return
    before = [rescale for x in chain[0].inputs if (rescale := x.made_by("RESCALE"))]
    if len(before) < 2 or not all(map(_is_plain_rescale, (*before, chain[1]))):
        return
    operands = (rescale.inputs[0] for rescale in before)
    if any(
        x.dtype is not DType.INT8 or x.shape != total.shape or x.data is not None for x in operands
    ):
        return
    if taps := _equal_taps(before, -1 if chain[0].kind == "SUB" else 1, chain[1]):
        yield Form(
            "sum as a filter", "", tuple(chain), partial(_added, editor, before, chain, taps)
        )


def _is_plain_rescale(operator: Operator) -> bool:
    about = operator.attributes
    is_signed = not (about.get("input_unsigned") or about.get("output_unsigned"))
    return about.get("rounding_mode") == "SINGLE_ROUND" and is_signed and not about["per_channel"]


def _factor(rescale: Operator) -> Fraction:
    ((multiplier, shift),) = scale_factors(rescale)
    return Fraction(multiplier, 1 << shift)


def _equal_taps(before: list[Operator], sign: int, after: Operator) -> _Taps | None:
    """Find two weights and a scale that give the same result for every pair of bytes."""
    if not (unit := max(factors := [*map(_factor, before)])) or not _factor(after):
        return None
    unit /= (min(factors) / unit).limit_denominator(DType.INT8.limits[1]).denominator
    weights = round(factors[0] / unit), sign * round(factors[1] / unit)
    bias = -sum(x * zero_points(op)[0] for x, op in zip(weights, before, strict=True))
    a, b = np.ogrid[-128:128, -128:128]
    wanted = rescaled(after, rescaled(before[0], a) + sign * rescaled(before[1], b))
    sums = weights[0] * a + weights[1] * b + bias
    fraction, exponent = frexp(unit * _factor(after))
    nearest, shift = round(fraction * 2**31), 31 - exponent
    for multiplier in (nearest + step for step in _NUDGES if _LEAST_SHIFT <= shift <= 62):
        got = (sums * multiplier + (1 << shift >> 1) >> shift) + zero_points(after)[1]
        if multiplier < 2**31 and (got.clip(*after.output.dtype.limits) == wanted).all():
            return _Taps(weights, bias, multiplier, shift)
    return None


def _added(editor: Editor, before: list[Operator], chain: list[Operator], taps: _Taps) -> Value:
    editor.inherit(chain[0])
    batch, height, width, channels = chain[0].output.shape
    both = editor.emit("CONCAT", *(written_anew(editor, op.inputs[0]) for op in before), axis=2)
    both = editor.reshape(both, (batch, 2 * height, width, channels))
    weights = np.repeat(taps.weights, channels).reshape(2, 1, channels, 1)
    windows, none = (Window(height, 2, 2), Window(width)), constant([0], DType.INT8)
    y = convolved(editor, "DEPTHWISE_CONV2D", both, weights, windows, none, taps.bias)
    scale = constant([taps.multiplier], DType.INT32), constant([taps.shift], DType.INT8)
    y = editor.copy(chain[1], y, *scale)
    for operator in chain[2:]:
        y.labels = operator.inputs[0].labels
        y = editor.copy(operator, y)
    return y
