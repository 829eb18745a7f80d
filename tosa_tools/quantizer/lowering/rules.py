"""Holds one rule for each float operator, which gives its integer form."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tosa_tools.devices.ethos_u.cheap_forms import SMALL_TENSOR
from tosa_tools.ir.builder import constant
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.quant_params import INT32_STEPS, QuantParams, Range
from tosa_tools.quantizer.errors import NoIntegerForm
from tosa_tools.quantizer.lowering.context import Context
from tosa_tools.quantizer.lowering.fixed_point import FixedPoint
from tosa_tools.quantizer.lowering.products import convolve, multiply_tensors, sum_windows
from tosa_tools.quantizer.lowering.quotients import divide
from tosa_tools.quantizer.params import params_covering, power_of_two_above
from tosa_tools.spec.types import DType

# Returns the integer form of a float result, or what replaces a result that is no float.
Rule = Callable[[Context, Operator], FixedPoint | Value]
RULES: dict[str, Rule] = {}
STAIRS = "FLOOR", "CEIL"
_EXTREMES = "MAXIMUM", "MINIMUM"
_WIDEST_FACTORS = 256  # The largest over the least, up to which 16 bits hold a constant well.


def _rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def apply_rule(context: Context, operator: Operator) -> FixedPoint | Value:
    if not operator.touches_floats:
        return _emit_like(context, operator)
    if operator.kind not in RULES:
        raise NoIntegerForm(f"{operator.kind} has no integer form here")
    return RULES[operator.kind](context, operator)


def _emit_like(context: Context, operator: Operator, *inputs: Value, **attributes: object) -> Value:
    """Emit the same kind of operator, with these integer inputs in place of the leading ones."""
    rest = map(context.tensors.non_float, operator.inputs[len(inputs) :])
    dtype = None if operator.output.dtype.is_float else operator.output.dtype
    return context.builder.emit(
        operator.kind, *inputs, *rest, dtype=dtype, **operator.attributes | attributes
    )


def _scalar_operand(operator: Operator) -> tuple[Value, float] | None:
    """Return the run-time operand and the number, if the other operand is just a number."""
    for x, other in (operator.inputs[:2], operator.inputs[1::-1]):
        if other.data is not None and other.size == 1:
            return x, float(other.data.item())
    return None


@_rule("QUANTIZE")
def _quantize(context: Context, operator: Operator) -> Value:
    tensors, source, params = context.tensors, operator.inputs[0], operator.quant_params
    result, x = tensors.quantized(source, params), tensors.get(source)
    # The model's own rounding is matched only from steps that are finer than its own.
    tensors.is_approximate |= x is not None and x.dtype.bits > 16 and x.scale > params.scale
    return result.value


@_rule("CAST")
def _cast(context: Context, operator: Operator) -> FixedPoint | Value:
    tensors, ranges = context.tensors, context.analysis.ranges
    source, result = operator.inputs[0], operator.output
    if not source.dtype.is_float:
        x = FixedPoint.of(tensors.non_float(source), 1.0, ranges[source].peak)
        tensors.is_approximate |= x.max_steps > INT32_STEPS  # Arithmetic will drop its last bits.
        return context.operands.saturated(x, max(ranges[result].peak, 1))
    if result.dtype.is_float:
        return tensors.unrounded(source)
    tensors.is_approximate = True
    return tensors.quantized(source, QuantParams(result.dtype, 1.0)).value


@_rule("RESHAPE", "TRANSPOSE", "SLICE", "TILE", "REVERSE", "IDENTITY")
@_rule("GATHER", "PAD", "CONCAT", "SCATTER", "SELECT")
def _move(context: Context, operator: Operator) -> FixedPoint:
    sources = [value for value in operator.inputs if value.dtype.is_float]
    shared = context.operands.with_shared_params(sources, operator.output)
    forms = dict(zip(sources, shared, strict=True))
    inputs = [
        forms[v].value if v in forms else context.tensors.non_float(v) for v in operator.inputs
    ]
    max_steps = max(x.max_steps for x in shared)
    return shared[0].with_value(_emit_like(context, operator, *inputs), max_steps)


@_rule("CLAMP")
def _clamp(context: Context, operator: Operator) -> FixedPoint:
    bounds = Range(float(operator.attributes["min_val"]), float(operator.attributes["max_val"]))
    return context.tensors.unrounded(operator.inputs[0]).clipped(bounds)


def _aligned_operands(context: Context, operator: Operator) -> list[FixedPoint]:
    operands = [context.operands.any_width(value) for value in operator.inputs]
    return context.arithmetic.align(operands, max(x.bound for x in operands))


def _narrow_params(context: Context, operator: Operator) -> QuantParams | None:
    """Return the 8 or 16 bits that a maximum or a minimum is rounded to in any case, if it is."""
    result, analysis = operator.output, context.analysis
    while len(readers := analysis.users.get(result, ())) == 1 and readers[0].kind in _EXTREMES:
        result = readers[0].output
    if params := analysis.consumer_params.get(result):
        return params if params.dtype.bits <= 16 else None
    precision = context.config.precisions[result]
    if precision.is_wide or result.size <= SMALL_TENSOR:
        return None
    params = params_covering(analysis.ranges[result], precision.narrow_type)
    for x in filter(None, map(context.tensors.get, operator.inputs)):  # These spare a RESCALE.
        is_alike = x.is_plain and x.dtype is params.dtype and x.scale <= 2 * params.scale
        if is_alike and x.params.covers(analysis.ranges[result]):
            return x.params
    return params


@_rule(*_EXTREMES)
def _extreme(context: Context, operator: Operator) -> FixedPoint:
    if pair := _scalar_operand(operator):
        bounds = Range(low=pair[1]) if operator.kind == "MAXIMUM" else Range(high=pair[1])
        return context.tensors.unrounded(pair[0]).clipped(bounds)
    if params := _narrow_params(context, operator):
        # Rounding keeps the order, and an NPU compares narrow integers as they are.
        builder, narrow = (
            context.builder,
            [context.tensors.quantized(x, params) for x in operator.inputs],
        )
        wide = _emit_like(
            context, operator, *(builder.rescale(x.value, DType.INT32) for x in narrow)
        )
        return FixedPoint.full_range(builder.rescale(wide, params.dtype), params)
    a, b = _aligned_operands(context, operator)
    return a.with_value(
        _emit_like(context, operator, a.value, b.value), max(a.max_steps, b.max_steps)
    )


@_rule("EQUAL", "GREATER", "GREATER_EQUAL")
def _compare(context: Context, operator: Operator) -> Value:
    context.tensors.is_approximate = True
    return _emit_like(context, operator, *(x.value for x in _aligned_operands(context, operator)))


@_rule("ADD", "SUB")
def _add(context: Context, operator: Operator) -> FixedPoint:
    return context.arithmetic.add(operator.kind, *context.operands.addends(operator))


@_rule("NEGATE")
def _negate(context: Context, operator: Operator) -> FixedPoint:
    return context.arithmetic.negate(context.operands.any_width(operator.inputs[0]))


@_rule("ABS")
def _absolute(context: Context, operator: Operator) -> FixedPoint:
    x = context.arithmetic.widen_for_negation(context.operands.any_width(operator.inputs[0]))
    return x.with_value(context.builder.emit("ABS", x.value))


@_rule(*STAIRS)
def _whole(context: Context, operator: Operator) -> FixedPoint:
    """Round to a step of 1. RESCALE rounds a tie up, so half a step less gives the floor."""
    arithmetic, x = context.arithmetic, context.operands.unrounded_argument(operator.inputs[0])
    x = x if operator.kind == "FLOOR" else arithmetic.negate(x)
    step = power_of_two_above((x.bound + 1) / INT32_STEPS)
    fine = arithmetic.requantize(x, QuantParams(DType.INT32, step))
    lowered = fine.with_value(arithmetic.with_scalar("SUB", fine.value, 0.5 / step), INT32_STEPS)
    floor = arithmetic.requantize(lowered, QuantParams(DType.INT32, 1.0))
    return floor if operator.kind == "FLOOR" else arithmetic.negate(floor)


def _scale_channels(context: Context, operator: Operator) -> FixedPoint | None:
    """Leave factors of very different sizes to the next RESCALE, which has one for each channel."""
    for source, other in (operator.inputs[:2], operator.inputs[1::-1]):
        factors = other.data
        if factors is None or source.shape != operator.output.shape or not other.rank:
            continue
        if (
            other.size == other.shape[-1]
            and 0 < factors.min() * _WIDEST_FACTORS < factors.max() < np.inf
        ):
            x = context.arithmetic.widen(context.operands.any_width(source))
            relative = tuple((factors.ravel() / factors.max()).tolist())
            x = replace(x, params=replace(x.params, channel_scales=relative))
            return x.times(float(factors.max()))
    return None


@_rule("MUL")
def _multiply(context: Context, operator: Operator) -> FixedPoint:
    if (pair := _scalar_operand(operator)) and 0 < abs(factor := pair[1]) < np.inf:
        x = context.tensors.unrounded(pair[0])
        return (x if factor > 0 else context.arithmetic.negate(x)).times(abs(factor))
    if not context.arithmetic.is_exact and (scaled := _scale_channels(context, operator)):
        return scaled
    if quotient := divide(context, operator):
        return quotient
    return context.arithmetic.multiply(*context.operands.factors(operator))


@_rule("REDUCE_SUM")
def _sum(context: Context, operator: Operator) -> FixedPoint:
    x = context.operands.any_width(operator.inputs[0])
    return context.arithmetic.reduce_sum(x, operator.attributes["axis"])


@_rule("REDUCE_MAX", "REDUCE_MIN", "MAX_POOL2D", "ARGMAX")
def _pick(context: Context, operator: Operator) -> FixedPoint | Value:
    kind, source = operator.kind, operator.inputs[0]
    takes_int32 = kind.startswith("REDUCE") and context.config.target.takes(kind, DType.INT32)
    x = context.operands.plain(source) if takes_int32 else context.operands.narrow(source)
    result = _emit_like(context, operator, x.value)
    return result if kind == "ARGMAX" else x.with_value(result)


@_rule("AVG_POOL2D")
def _average(context: Context, operator: Operator) -> FixedPoint:
    """Average at the input's step. 8-bit data gets more bits, if its consumer has finer steps."""
    source, wanted = operator.inputs[0], context.analysis.consumer_params.get(operator.output)
    x = context.operands.narrow(source)
    if context.arithmetic.is_exact:
        needs_bits = wanted is None or wanted.scale < x.scale
    else:
        needs_bits = not context.config.precisions[operator.output].is_8_bit
    if needs_bits and x.dtype is DType.INT8:
        if total := sum_windows(context.builder, operator, x):
            return total
        x = context.operands.narrow(source, DType.INT16)
    context.tensors.is_approximate |= wanted is None or wanted.scale < x.scale
    # An average needs no zero point: it comes out with the one that went in.
    point = constant([0], x.dtype)
    return x.with_value(_emit_like(context, operator, x.value, point, point, acc_type=DType.INT32))


@_rule("RESIZE")
def _resize(context: Context, operator: Operator) -> FixedPoint:
    if operator.attributes["mode"] == "NEAREST":
        x = context.operands.narrow(operator.inputs[0])
        return x.with_value(_emit_like(context, operator, x.value))
    x, scale = context.operands.symmetric(operator.inputs[0]), operator.setting(1)
    gain, value = int(scale[0] * scale[2]), _emit_like(context, operator, x.value)
    # An NPU can only shift the result as part of the operation, so it keeps its input's scale.
    is_8_bit = x.dtype is DType.INT8 and context.config.precisions[operator.output].is_8_bit
    if context.analysis.consumer_params.get(operator.output, is_8_bit and x.params) == x.params:
        total = FixedPoint.of(value, 1 / gain, gain << x.dtype.bits - 1)
        rounded = context.arithmetic.requantize(total, QuantParams(x.dtype, 1.0))
        return x.with_value(rounded.value)
    return FixedPoint.of(value, x.scale / gain, x.max_steps * gain, x.zero_point * gain)


@_rule("MATMUL")
def _matmul(context: Context, operator: Operator) -> FixedPoint:
    return multiply_tensors(context, operator)


@_rule("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")
def _convolve(context: Context, operator: Operator) -> FixedPoint:
    weights, bias = operator.inputs[1:3]
    if weights.data is None:
        y = multiply_tensors(context, operator)
    else:
        y = convolve(context, operator, np.zeros(1) if bias.data is None else bias.data)
    if bias.data is not None and (weights.data is not None or not bias.data.any()):
        return y
    offset = context.arithmetic.widen(context.operands.any_width(bias))
    spread = context.builder.reshape(offset.value, (1,) * (y.value.rank - 1) + bias.shape)
    return context.arithmetic.add("ADD", y, offset.with_value(spread))
