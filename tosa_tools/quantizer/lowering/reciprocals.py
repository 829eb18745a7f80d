"""Computes 1/x by Newton's method, which needs no table."""

import math

from tosa_tools.ir.builder import filled
from tosa_tools.quantizer.lowering.arithmetic import Arithmetic
from tosa_tools.quantizer.lowering.fixed_point import FixedPoint
from tosa_tools.spec.types import DType

_ONE = 1 << 28  # The estimate stays below 2 of these.


def reciprocal(arithmetic: Arithmetic, x: FixedPoint, least: float, iterations: int) -> FixedPoint:
    """Return 1 / max(x, least). Two iterations give 16 bits, and three give 26."""
    builder, x = arithmetic.builder, arithmetic.widen(x)
    fewest = min(max(math.floor(least / x.scale), 1), DType.INT32.limits[1])
    # An NPU works on many channels at once, and a softmax's sums have only one.
    row = builder.reshape(x.value, (1, x.value.size))
    row = arithmetic.with_scalar("MAXIMUM", row, fewest)
    zeros = builder.emit("CLZ", row)
    # Over 2^31, this lies between 1/2 and 1.
    mantissa = builder.emit("LOGICAL_LEFT_SHIFT", row, arithmetic.with_scalar("SUB", zeros, 1))
    slope = builder.multiply(mantissa, filled(_ONE * 32 // 17, DType.INT32, 2), shift=31)
    estimate = builder.emit("SUB", filled(_ONE * 48 // 17, DType.INT32, 2), slope)
    for _ in range(iterations):
        nearly_one = builder.multiply(mantissa, estimate, shift=31)
        factor = builder.emit("SUB", filled(2 * _ONE, DType.INT32, 2), nearly_one)
        estimate = builder.multiply(estimate, factor, shift=28)
    bits = fewest.bit_length()
    octaves = builder.emit("SUB", filled(32 - bits, DType.INT32, 2), zeros)
    value = builder.emit("ARITHMETIC_RIGHT_SHIFT", estimate, octaves, round=True)
    scale = 1 / (_ONE * 2.0**bits * x.scale)
    return FixedPoint.of(builder.reshape(value, x.value.shape), scale, _ONE * 2**bits / fewest + 8)
