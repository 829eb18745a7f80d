"""Lowers convolutions and matrix products."""

import math
from itertools import product
from typing import Any

import numpy as np

from tosa_tools.devices.ethos_u.cheap_forms import MAX_WINDOW
from tosa_tools.devices.ethos_u.costs import costs_of
from tosa_tools.devices.ethos_u.npus import BIAS_BITS
from tosa_tools.devices.ethos_u.target import npu_of
from tosa_tools.ir.builder import Builder, constant, filled, shape_constant
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.quant_params import QuantParams, Range
from tosa_tools.quantizer.analysis.filters import from_rows, is_dense, terms_of
from tosa_tools.quantizer.errors import NoIntegerForm
from tosa_tools.quantizer.lowering.context import Context
from tosa_tools.quantizer.lowering.fixed_point import FixedPoint
from tosa_tools.quantizer.lowering.limbs import constant_limbs, split_into_limbs
from tosa_tools.quantizer.params import params_covering
from tosa_tools.quantizer.weights.cache import Filter
from tosa_tools.quantizer.weights.recovery import Bias
from tosa_tools.quantizer.weights.rounding import Weights
from tosa_tools.quantizer.weights.size import stored_bytes
from tosa_tools.spec.types import Array, DType

_ACCUMULATORS = {DType.INT8: DType.INT32, DType.INT16: DType.INT48}
_TWO_BYTES = 126 << 8  # Steps, with room for the margin that each RESCALE adds to a bound.
_FEW_WEIGHTS = 256  # For each output channel.
_BIAS_ERROR = 1 / 64  # In steps of the result.


def _zero_point(x: FixedPoint) -> Value:
    return constant([x.zero_point], x.dtype)


def _require_no_overflow(max_steps: float, accumulator: DType) -> None:
    if max_steps > accumulator.limits[1]:
        raise NoIntegerForm(f"its sums could overflow {accumulator}")


def _input_limbs(context: Context, operator: Operator, x: FixedPoint) -> list[FixedPoint]:
    """Return a convolution's input as it is if that can be done, and else as 16-bit limbs."""
    takes_offset = operator.kind != "TRANSPOSE_CONV2D" and operator.inputs[1].data is not None
    if x.dtype is DType.INT8 or (x.is_plain and x.dtype is DType.INT16 and takes_offset):
        return [x]
    return split_into_limbs(context.arithmetic, x, DType.INT16, 2)


def convolve(context: Context, operator: Operator, bias: Array) -> FixedPoint:
    """Lower a convolution with constant weights, and this bias."""
    parts: list[FixedPoint] = []
    x = context.operands.for_product(operator.inputs[0])
    if _is_faster_on_stacked_limbs(context, operator, x):
        return _convolve_stacked_limbs(context, operator, x, bias)
    for limb in _input_limbs(context, operator, x):
        results, is_exact = _convolve_limb(context, operator, limb, bias, is_first=not parts)
        if context.arithmetic.is_exact and not is_exact and not context.config.target.is_integer:
            raise NoIntegerForm("its weights are not 8-bit integers")
        context.tensors.is_approximate |= not is_exact
        parts, bias = parts + results, bias * 0
    return context.arithmetic.sum_of(parts)


def _is_faster_on_stacked_limbs(context: Context, operator: Operator, x: FixedPoint) -> bool:
    config, outputs = context.config, operator.output.shape[-1]
    bits = config.precisions.weight_bits.get(operator.inputs[1], 8)
    is_16_bit = x.dtype is DType.INT16 and x.is_plain and not x.zero_point and x.max_steps > 256
    if not (npu_of(config.target) and config.is_calibrated and is_16_bit and is_dense(operator)):
        return False
    costs, pixels = costs_of(npu_of(config.target)), operator.output.size // outputs
    inputs, stored = x.value.shape[-1], stored_bytes(operator, bits)
    plain = costs.convolution(pixels, 1, inputs, outputs, 16, stored)
    return bits <= 8 and costs.on_stacked_limbs(pixels, inputs, outputs, stored) < plain


def _convolve_stacked_limbs(
    context: Context, operator: Operator, x: FixedPoint, bias: Array
) -> FixedPoint:
    """Put the two bytes of each pixel side by side, so that the weights are read once for both."""
    builder, arithmetic, shape = context.builder, context.arithmetic, operator.output.shape
    # The limbs saturate in the last 0.4% of the range. That is better than losing a bit everywhere.
    x = x.with_value(x.value, min(x.max_steps, _TWO_BYTES))
    high, low = split_into_limbs(arithmetic, x, DType.INT8, 2)
    stacked = FixedPoint.full_range(
        builder.emit("CONCAT", high.value, low.value, axis=2), high.params
    )
    share = low.scale / high.scale
    # The accumulator's step is too coarse for the bias, which is added at the end.
    none = np.zeros(shape[-1])
    results, _ = _convolve_limb(context, operator, stacked, none, is_first=False)
    bias = bias + _quantize_weights(context, operator, none, 1, high.scale).correction
    both, size = arithmetic.widen(arithmetic.sum_of(results)), shape_constant(shape)
    first, second = (
        builder.emit("SLICE", both.value, shape_constant([0, 0, start, 0]), size)
        for start in (0, shape[2])
    )
    # A shift is much faster than a RESCALE of 32 bits.
    places = filled(round(-math.log2(share)), DType.INT32, len(shape))
    lesser = builder.emit("ARITHMETIC_RIGHT_SHIFT", second, places, round=True)
    total = both.with_value(builder.emit("ADD", first, lesser), both.max_steps * (1 + share) + 1)
    offsets = np.reshape(bias + none, (1, 1, 1, -1))
    params = params_covering(Range.of(offsets), DType.INT32)
    return arithmetic.add("ADD", total, FixedPoint.of_constant(offsets, params))


def multiply_tensors(context: Context, operator: Operator) -> FixedPoint:
    """Lower a MATMUL, or a convolution with run-time weights, without its bias."""
    sources, is_exact = operator.inputs[:2], context.arithmetic.is_exact
    given = {v: context.operands.for_product(v) for v in sources if v.data is None}
    is_8_bit = all(x.dtype is DType.INT8 for x in given.values())
    takes_16_bits = context.config.target.takes(operator.kind, DType.INT16)
    first = DType.INT16 if takes_16_bits and not is_8_bit else DType.INT8
    limbs = []
    for value, dtype in zip(
        sources, (first, first if operator.kind == "MATMUL" else DType.INT8), strict=True
    ):
        # A quantised model may need all of an operand's bits.
        if value.data is not None:
            if not np.isfinite(value.data).all():
                raise NoIntegerForm("its weights are not finite")
            bits = 24 if is_exact else 8 if is_8_bit else 16
            limbs.append(constant_limbs(value.data, dtype, math.ceil(bits / dtype.bits)))
        else:
            bits = 32 if is_exact else max(given[value].dtype.bits, dtype.bits)
            limbs.append(
                split_into_limbs(
                    context.arithmetic, given[value], dtype, min(bits, 32) // dtype.bits
                )
            )
    most = max(map(len, limbs))  # The products of lesser limbs are below the operands' own steps.
    pairs = product(*map(enumerate, limbs))
    wanted = [(a, b) for (i, a), (j, b) in pairs if is_exact or i + j < most]
    context.tensors.is_approximate |= len(wanted) > 1
    return context.arithmetic.sum_of(
        [_multiply_limbs(context.builder, operator, *pair) for pair in wanted]
    )


def sum_windows(builder: Builder, pool: Operator, x: FixedPoint) -> FixedPoint | None:
    """Lower an unpadded average of INT8 as an exact sum, which is cheaper than one in INT16."""
    kernel, geometry = pool.attributes["kernel"], {k: pool.attributes[k] for k in ("pad", "stride")}
    if any(geometry["pad"]) or (area := math.prod(kernel)) > MAX_WINDOW:
        return None
    ones = constant(np.ones((*kernel, x.value.shape[3], 1)), DType.INT8)
    operands = x.value, ones, constant([0], DType.INT32), _zero_point(x), constant([0], DType.INT8)
    total = builder.emit(
        "DEPTHWISE_CONV2D", *operands, dilation=(1, 1), acc_type=DType.INT32, **geometry
    )
    return FixedPoint.of(total, x.scale / area, x.max_steps * area)


def _quantize_weights(
    context: Context, operator: Operator, bias: Array, max_bias: float, input_scale: float
) -> Filter:
    config, weights, in_steps = context.config, operator.inputs[1], bias / input_scale
    if config.statistics:
        bits = config.precisions.weight_bits.get(weights, 8)
        moments = config.statistics.moments.get((operator.kind, weights))
        # Enough fine weights cancel the mean error themselves. A corrected bias is also an error
        # where the input is quiet, and 16 bits would show that.
        is_8_bit = config.precisions[operator.inputs[0]].dtype is DType.INT8
        corrects_bias = bits < 8 or (is_8_bit and terms_of(operator) <= _FEW_WEIGHTS)
        levels = config.precisions.weight_levels(weights)
        return context.weights.rounded(operator, in_steps, max_bias, levels, moments, corrects_bias)
    wanted = context.analysis.consumer_params.get(operator.output)
    tolerance = wanted.scale * _BIAS_ERROR / input_scale if wanted else 0
    return context.weights.exact(operator, Bias(in_steps, tolerance), max_bias)


def _convolve_limb(
    context: Context, operator: Operator, x: FixedPoint, bias: Array, is_first: bool
) -> tuple[list[FixedPoint], bool]:
    """Return a convolution's result for each set of weights, and whether those are exact."""
    accumulator, attributes = _ACCUMULATORS[x.dtype], dict(operator.attributes)
    if not np.isfinite(bias).all():
        raise NoIntegerForm("its bias is not finite")
    offset = x.zero_point if x.dtype is DType.INT16 else 0
    source = _pad_explicitly(context.builder, x, attributes) if offset else x.value
    bias = np.broadcast_to(bias.astype(np.float64), operator.output.shape[-1:])
    # One bit is the sign, and one is left for the products that are added to the bias.
    # Any integer file may yet go to an Ethos-U, which holds only so many bits of a bias.
    max_bias = 2.0 ** (min(accumulator.bits, BIAS_BITS) - 2)
    quantized = _quantize_weights(context, operator, bias, max_bias, x.scale)
    sets, bias = quantized.sets, bias + quantized.correction * is_first
    parts, rest = [], bias
    for weights in sets:
        scales = weights.params.scales
        exact = bias / x.scale / scales * (weights is sets[0])
        steps = _rounded_bias(exact, weights) if context.config.statistics else np.rint(exact)
        rest = rest - steps * x.scale * scales
        max_steps = np.abs(weights.steps).sum(1) * x.max_steps + np.abs(steps)
        _require_no_overflow(max_steps.max(), accumulator)
        # INT16 has no zero point, so the bias takes it out of the sum.
        stored_bias = constant(steps - offset * weights.steps.sum(1), accumulator)
        points = (
            constant([x.zero_point - offset], x.dtype),
            constant([weights.params.zero_point], DType.INT8),
        )
        operands = (
            source,
            constant(from_rows(operator, weights.codes), DType.INT8),
            stored_bias,
            *points,
        )
        value = context.builder.emit(
            operator.kind, *operands, **attributes | {"acc_type": accumulator}
        )
        relative = scales / scales.max()
        channel_scales = () if np.ptp(relative) < 1e-6 else tuple(relative.tolist())
        params = QuantParams(accumulator, x.scale * float(scales.max()), 0, channel_scales)
        parts.append(FixedPoint(value, params, float((max_steps * relative).max())))
    return parts + _rest_of_bias(context, operator, bias, rest), not sets[0].is_rounded


def _rounded_bias(exact: Array, weights: Weights) -> Array:
    """Keep the sign of each sum of a binarised layer, whose weights have a common factor."""
    steps, rows = np.rint(exact), np.abs(weights.steps)
    factors = rows.max(1).clip(1)
    is_binary = (factors > 1) & ((rows == 0) | (rows == factors[:, None])).all(1)
    is_tie = is_binary & (steps % factors == 0) & ~np.isclose(steps, exact, 1e-6, 1e-4)
    return np.asarray(steps + is_tie * np.sign(exact - steps))


def _rest_of_bias(
    context: Context, operator: Operator, bias: Array, rest: Array
) -> list[FixedPoint]:
    """Return what the accumulator's step leaves of a quantised model's bias, if that matters."""
    if not context.arithmetic.is_exact or (np.abs(rest) <= np.abs(bias) * 2.0**-21).all():
        return []
    if wanted := context.analysis.consumer_params.get(operator.output):
        matters = np.abs(rest).max() > wanted.scale / 4
    else:
        context.tensors.is_approximate = True
        matters = context.config.precisions[operator.output].dtype is DType.INT32
    spread = rest.reshape((1,) * (operator.output.rank - 1) + (-1,))
    params = params_covering(Range.of(rest), DType.INT32)
    return [FixedPoint.of_constant(spread, params)] if matters else []


def _pad_explicitly(builder: Builder, x: FixedPoint, attributes: dict[str, Any]) -> Value:
    """Move a convolution's padding from its attributes into a PAD with the zero point."""
    pad = attributes["pad"]
    attributes["pad"] = (0,) * len(pad)
    padding = shape_constant([0, 0, *pad, 0, 0])
    return builder.emit("PAD", x.value, padding, _zero_point(x)) if any(pad) else x.value


def _multiply_limbs(
    builder: Builder, operator: Operator, a: FixedPoint, b: FixedPoint
) -> FixedPoint:
    """Emit a MATMUL, or a convolution without its bias, for two plain operands that TOSA takes."""
    accumulator, points = _ACCUMULATORS[a.dtype], (_zero_point(a), _zero_point(b))
    if operator.kind == "MATMUL":
        value = builder.emit("MATMUL", a.value, b.value, *points)
    else:
        operands = a.value, b.value, constant([0], accumulator), *points
        value = builder.emit(
            operator.kind, *operands, **operator.attributes | {"acc_type": accumulator}
        )
    max_steps = a.max_steps * b.max_steps * terms_of(operator)
    _require_no_overflow(max_steps, accumulator)
    return FixedPoint.of(value, a.scale * b.scale, max_steps)
