"""Splits a tensor into limbs: narrower tensors whose sum it is, the most significant first.

Convolutions and MATMUL take 8 or 16 bits. A wider operand is multiplied limb by limb.
"""

import math

from tosa_tools.ir.quant_params import INT32_STEPS, QuantParams, Range
from tosa_tools.quantizer.lowering.arithmetic import Arithmetic
from tosa_tools.quantizer.lowering.fixed_point import FixedPoint
from tosa_tools.quantizer.params import params_covering
from tosa_tools.quantizer.weights.recovery import exact_params
from tosa_tools.spec.types import Array, DType


def split_into_limbs(
    arithmetic: Arithmetic, x: FixedPoint, dtype: DType, most: int
) -> list[FixedPoint]:
    """Return plain limbs of this type. Their sum is exact, unless that needs more than `most`."""
    if x.is_plain and x.dtype is DType.INT8:
        return [x if dtype is DType.INT8 else arithmetic.requantize(x, QuantParams(dtype, x.scale))]
    if x.is_plain and x.dtype is dtype and not x.zero_point:
        return [x]
    x = arithmetic.widen(x) if x.max_steps <= INT32_STEPS else arithmetic.align([x], x.bound)[0]
    limbs, capacity = [], dtype.limits[1]
    while True:
        shift = max(0, math.ceil(math.log2(max(x.max_steps, 1) / capacity)))
        limbs.append(arithmetic.requantize(x, QuantParams(dtype, x.scale * 2**shift)))
        if not shift or len(limbs) == most:
            return limbs
        taken = arithmetic.requantize(limbs[-1], x.params)
        x = x.with_value(arithmetic.builder.emit("SUB", x.value, taken.value), 2 ** (shift - 1))
        capacity = dtype.limits[1] + 1  # A tie rounds up, so what is left is below its bound.


def constant_limbs(data: Array, dtype: DType, most: int) -> list[FixedPoint]:
    """Return limbs of a constant. A quantised model's 8-bit weights need one, and stay exact."""
    if params := exact_params(data):
        return [
            FixedPoint.of_constant(
                data, params if dtype is DType.INT8 else QuantParams(dtype, params.scale)
            )
        ]
    limbs = []
    for _ in range(most):
        limbs.append(FixedPoint.of_constant(data, params := params_covering(Range.of(data), dtype)))
        data = data - params.dequantize(params.quantize(data))
    return limbs
