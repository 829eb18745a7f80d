"""Turns a filter's float weights into int8, with one scale for each output channel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.quantizer.weights.gptq import Feedback, round_with_feedback
from tosa_tools.spec.types import Array, DType


@dataclass(frozen=True)
class Weights:
    """Holds a filter's int8 weights, with one row and one channel scale for each output channel."""

    codes: Array
    params: QuantParams
    is_rounded: bool = False

    @staticmethod
    def of(codes: Array, scales: Array, zero_point: int = 0, is_rounded: bool = False) -> "Weights":
        params = QuantParams(DType.INT8, 1.0, zero_point, tuple(scales.tolist()))
        return Weights(codes.astype(np.int8), params, is_rounded)

    @property
    def steps(self) -> Array:
        return self.codes.astype(np.int32) - self.params.zero_point

    def dequantize(self) -> Array:
        return self.params.dequantize(self.codes.T).T


def rounded_weights(
    rows: Array, min_scales: Array, feedback: Feedback | None = None, levels: Array | float = 127
) -> Weights:
    """Round each row to so many steps for its peak. The result is stored as int8 all the same."""
    peaks = np.abs(rows).max(1)
    if ((rows == 0) | (np.abs(rows) == peaks[:, None])).all():
        levels = DType.INT8.limits[1]  # Three values compress alike, and the bias gets fine steps.
    scales = np.maximum(peaks.astype(np.float64) / levels, min_scales)
    steps = rows / scales[:, None]
    codes = np.rint(steps) if feedback is None else round_with_feedback(steps, feedback)
    return Weights.of(codes, scales, is_rounded=True)


def two_sets(rows: Array, min_scales: Array, feedback: Feedback | None = None) -> list[Weights]:
    """Return two sets of weights, whose sum has 16 bits."""
    coarse = rounded_weights(rows, min_scales)
    rest = rows - coarse.dequantize()
    return [coarse, rounded_weights(rest, coarse.params.scales / 254, feedback)]


def lost_weights(rows: Array, sets: Sequence[Weights]) -> Array:
    return np.asarray(rows - sum(weights.dequantize() for weights in sets))


def bias_correction(lost: Array, mean: Array) -> Array:
    """Return what rounding the weights takes from each channel's result, on average."""
    grouped = lost.reshape(len(mean), -1, lost.shape[1])
    return np.asarray((grouped @ mean[:, :, None]).ravel())
