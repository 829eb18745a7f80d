"""Finds a quantised model's integer weights again, from the floats that they stand for.

The weights arrive as floats, perhaps scaled or moved by a pass. Working from the values alone
gives the integers whatever was done to them.
"""

from dataclasses import dataclass

import numpy as np

from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.quantizer.weights.rounding import Weights
from tosa_tools.spec.types import Array, DType

_SAMPLED = 24  # Weights of each channel that a candidate scale is first tried on.
_TOLERANCE = 2e-3  # In steps; fp32 leaves about 3e-5.


@dataclass(frozen=True)
class Bias:
    """Holds a convolution's bias, and the error allowed in it, both over the input's scale."""

    values: Array
    tolerance: float


def _is_whole_at(relative: Array, levels: Array) -> Array:
    steps = relative * levels[:, None]
    return np.asarray((np.abs(steps - np.rint(steps)) < _TOLERANCE).all(1))


def _levels(relative: Array) -> Array | None:
    """For rows whose peak is 1, return the fewest steps that each peak can be."""
    found, every = np.zeros(len(relative)), np.arange(1, 256)
    # Row by row, so that float weights are known for such at the first.
    for at, row in enumerate(relative):
        sampled = np.sort(row)[:: max(1, len(row) // _SAMPLED)]
        likely = every[_is_whole_at(sampled, every)]
        found[at] = next((level for level in likely if _is_whole_at(row, level[None])), 0)
        if not found[at]:
            return None
    return found


def _finest_levels(relative: Array, levels: Array) -> Array:
    """Return multiples of the levels that still fit 8 bits together.

    Finer steps round the bias less.
    """
    lows, highs = (np.rint(end * levels) for end in (-relative.min(1), relative.max(1)))
    above = max(highs.max(), min(127, 255 - lows.max()))
    below = max(lows.max(), min(127, 255 - above))
    with np.errstate(divide="ignore", invalid="ignore"):
        room = np.fmin(below / np.abs(lows.clip(0)), above / np.abs(highs.clip(0)))
    return np.asarray(levels * np.floor(np.nan_to_num(room, nan=1, posinf=1)).clip(1))


def _levels_for_bias(peaks: Array, levels: Array, finest: Array, bias: Bias) -> Array:
    """Return the least multiples of the levels at whose scale the bias is near enough.

    Larger weights compress worse, and an NPU spends most of a small model's time on reading them.
    """
    chosen = finest.copy()
    for multiple in range(int((finest / levels).max()), 0, -1):
        scales = np.where(peaks, peaks, 1) / (levels * multiple)
        error = np.abs(bias.values - np.rint(bias.values / scales) * scales)
        is_near = error <= np.maximum(bias.tolerance, np.abs(bias.values) * 2.0**-21)
        chosen = np.where(is_near & (levels * multiple <= finest), levels * multiple, chosen)
    return chosen


def exact_weights(rows: Array, min_scales: Array, bias: Bias | None = None) -> list[Weights] | None:
    """Return one or two sets whose sum holds the weights exactly, if they were 8-bit integers.

    No scale is below `min_scales`, so that the bias fits.
    """
    peaks = np.abs(rows).max(1).astype(np.float64)
    relative = rows / np.where(peaks, peaks, 1)[:, None]
    if (levels := _levels(relative)) is None:
        return None
    finest = _finest_levels(relative, levels)
    levels = _levels_for_bias(peaks, levels, finest, bias) if bias else finest
    scales = np.maximum(peaks / levels, min_scales)
    steps = np.rint(rows / scales[:, None])
    low, high = int(steps.min()), int(steps.max())
    if high - low <= 255:
        point = max(-128 - low, 0) + min(127 - high, 0)
        return [Weights.of(steps + point, scales, point)]
    first = steps.clip(-127, 127)  # Zero points that differ by channel span up to 511 steps.
    second = steps - first
    point = -1 if second.max() > 127 else 0
    if second.min() + point < -128:
        return None
    return [Weights.of(first, scales), Weights.of(second + point, scales, point)]


def exact_params(data: Array) -> QuantParams | None:
    """Return one INT8 scale and zero point that hold a whole tensor exactly, if there are such."""
    if not np.isfinite(data).all():
        return None
    peak = float(np.abs(data).max()) or 1.0
    if (levels := _levels(data.reshape(1, -1) / peak)) is None:
        return None
    scale = peak / float(levels[0])
    low, high = (round(float(end) / scale) for end in (data.min(), data.max()))
    point = max(-128 - low, 0) + min(127 - high, 0)
    return QuantParams(DType.INT8, scale, point) if high - low <= 255 else None
