"""Chooses quantisation parameters for a range."""

import math

from tosa_tools.ir.quant_params import INT32_STEPS, QuantParams, Range
from tosa_tools.quantizer.errors import require_known
from tosa_tools.spec.types import DType


def params_covering(wanted: Range, dtype: DType) -> QuantParams:
    """Return the finest parameters that cover the range and hold zero exactly.

    Only INT8 gets a zero point, since TOSA allows no other type one.
    """
    low, high = require_known(wanted).joined(Range(0, 0))
    if dtype is not DType.INT8:
        return QuantParams(dtype, (wanted.peak or 1) / min(dtype.limits[1], INT32_STEPS))
    scale = (high - low or 1) / 255
    return QuantParams(dtype, scale, round(-low / scale) - 128)


def power_of_two_above(number: float) -> float:
    """Return the smallest power of two that is not below the number, but for rounding noise."""
    return float(2.0 ** math.ceil(math.log2(number) - 1e-9)) if number > 0 else 1.0
