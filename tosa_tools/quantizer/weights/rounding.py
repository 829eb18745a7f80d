"""Turns a filter's float weights into int8, with one scale for each output channel."""

from dataclasses import dataclass

import numpy as np

from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.quantizer.weights.gptq import round_with_feedback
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


def rounded_weights(rows: Array, min_scales: Array, moments: Array | None = None) -> Weights:
    """Round each row to int8. `moments` are those of its inputs, if calibration measured them."""
    scales = np.maximum(np.abs(rows).max(1).astype(np.float64) / 127, min_scales)
    steps = rows / scales[:, None]
    codes = np.rint(steps) if moments is None else round_with_feedback(steps, moments)
    return Weights.of(codes, scales, is_rounded=True)
