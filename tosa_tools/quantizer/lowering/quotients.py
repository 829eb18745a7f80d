"""Lowers a product with a reciprocal, a root or another function that spans many octaves.

In one fixed scale, 1/x keeps few bits where x is large. So the factor is looked up as a mantissa
and an exponent, and the exponent is applied to the product.
"""

import math

import numpy as np

from tosa_tools.ir.builder import filled
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.quant_params import INT32_STEPS, QuantParams, Range
from tosa_tools.quantizer.analysis.functions import ElementwiseFunction, sample_points
from tosa_tools.quantizer.errors import NoIntegerForm, require_known
from tosa_tools.quantizer.lowering.arithmetic import Arithmetic
from tosa_tools.quantizer.lowering.context import Context
from tosa_tools.quantizer.lowering.fixed_point import FixedPoint
from tosa_tools.quantizer.lowering.octaves import OctaveIndex, octave_knots, round_table
from tosa_tools.spec.types import Array, DType

# A plain table will do while the product's range is at least this share of its factors' peaks.
_LEAST_SHARE = {DType.INT8: 1 / 512, DType.INT16: 1 / 16, DType.INT32: 1 / 2}
_MAX_SHIFT = 28  # One step of the product then fills the result's range.
_MAX_CHANGE = 8  # Within an octave. A function that changes more is not one for this method.


def divide(context: Context, operator: Operator) -> FixedPoint | None:
    """Lower a MUL if one operand is such a function. Return None if a plain product will do."""
    functions, ranges = context.analysis.functions, context.analysis.ranges
    for other, factor in (operator.inputs[:2], operator.inputs[1::-1]):
        function = functions.get(factor)
        if function is None or function.is_arithmetic or context.tensors.is_defined(factor):
            continue
        wanted = context.analysis.consumer_params.get(operator.output)
        limit = (
            ranges[operator.output].within(wanted.range) if wanted else ranges[operator.output]
        ).peak
        domain = ranges[function.argument]
        if domain.is_known and limit > 0 and (parity := _parity(function, domain)) is not None:
            peak = np.abs(function(sample_points(ranges.table_domains(function.argument)[-1])))
            dtype = wanted.dtype if wanted else context.config.precisions[operator.output].dtype
            if not np.nanmax(peak, initial=0) * ranges[other].peak * _LEAST_SHARE[dtype] <= limit:
                return _multiply_by_function(context, other, function, parity, limit)
    return None


def _parity(function: ElementwiseFunction, domain: Range) -> int | None:
    """Return 0 if the argument is never negative, 1 for an even function and -1 for an odd one.

    Return None for any other, and for one that does not fall gently as its argument grows.
    """
    points = np.geomspace(2.0**-20, 1, 41) * domain.peak
    try:
        values = function(points)
        mirrored = function(-points) if domain.low < 0 else values
    except NoIntegerForm:
        return None
    sizes = np.abs(values)
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        return None
    if not (
        (sizes[1:] <= sizes[:-1] * 1.001) & (sizes[1:] ** 2 * _MAX_CHANGE >= sizes[:-1] ** 2)
    ).all():
        return None
    if domain.low >= 0:
        return 0
    return next((sign for sign in (1, -1) if np.allclose(mirrored, sign * values, 1e-4, 0)), None)


def _multiply_by_function(
    context: Context, other: Value, function: ElementwiseFunction, parity: int, limit: float
) -> FixedPoint:
    arithmetic, builder = context.arithmetic, context.builder
    require_known(Range(0, limit))
    context.tensors.is_approximate = True
    x = arithmetic.widen_for_negation(context.operands.unrounded_argument(function.argument))
    size = builder.emit("ABS", x.value) if parity else arithmetic.with_scalar("MAXIMUM", x.value, 0)
    index = OctaveIndex.of(arithmetic, size)
    values = function(octave_knots(x.scale))
    if not np.isfinite(values[0]).all():  # A pole at zero saturates whatever it multiplies.
        values[0] = values[1, 0] * 2.0**_MAX_SHIFT
    if not np.isfinite(values).all():
        raise NoIntegerForm("its divisor's function is not finite")
    exponents = np.ceil(np.log2(np.abs(values).max(1).clip(1e-300)))
    mantissa = round_table(arithmetic, index.interpolate(values / 2.0 ** exponents[:, None]))
    if parity < 0:
        mantissa = arithmetic.widen(mantissa)
        mantissa = mantissa.with_value(builder.multiply(mantissa.value, _sign(arithmetic, x.value)))
    product = arithmetic.widen(arithmetic.multiply(context.operands.any_width(other), mantissa))
    # The result's step is a power of two times the product's, so that shifts are all it takes.
    base = math.ceil(math.log2(limit / INT32_STEPS / product.scale))
    shifts = np.clip(exponents - base, -31, _MAX_SHIFT)
    value = _shift(index, product.value, shifts)
    return FixedPoint(value, QuantParams(DType.INT32, product.scale * 2.0**base), INT32_STEPS)


def _sign(arithmetic: Arithmetic, x: Value) -> Value:
    """Return -1 below zero, and else 1."""
    below = arithmetic.with_scalar("MAXIMUM", arithmetic.with_scalar("MINIMUM", x, 0), -1)
    return arithmetic.with_scalar("ADD", arithmetic.builder.emit("ADD", below, below), 1)


def _shift(index: OctaveIndex, value: Value, shifts: Array) -> Value:
    """Shift left by each octave's amount, or right where that is negative, and saturate."""
    arithmetic, builder = index.arithmetic, index.arithmetic.builder
    amounts = index.by_octave(shifts)
    left = arithmetic.with_scalar("MAXIMUM", amounts, 0)
    if shifts.min() < 0:
        right = builder.emit("SUB", left, amounts)
        value = builder.emit("ARITHMETIC_RIGHT_SHIFT", value, right, round=True)
    for kind, end in (("MINIMUM", INT32_STEPS), ("MAXIMUM", -INT32_STEPS)):
        ends = filled(end, DType.INT32, left.rank)
        value = builder.emit(
            kind, value, builder.emit("ARITHMETIC_RIGHT_SHIFT", ends, left, round=True)
        )
    return builder.emit("LOGICAL_LEFT_SHIFT", value, left)
