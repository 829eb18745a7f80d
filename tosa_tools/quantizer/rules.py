"""The integer form of each float operator."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tosa_tools.ir.builder import constant
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.quantizer.filters import multiply_tensors
from tosa_tools.quantizer.fixed import Fixed
from tosa_tools.quantizer.grids import WIDE_REACH, Grid, NotInteger, Range
from tosa_tools.quantizer.ranges import grid_of
from tosa_tools.quantizer.values import Rule, Values
from tosa_tools.spec.types import DType

RULES: dict[str, Rule] = {}


def _rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def lower(values: Values, operator: Operator) -> Fixed | Value:
    if not any(value.dtype.is_float for value in (*operator.inputs, *operator.outputs)):
        return _again(values, operator, *map(values.integer, operator.inputs))
    if operator.kind not in RULES:
        raise NotInteger(f"{operator.kind} has no integer form here")
    return RULES[operator.kind](values, operator)


def _again(values: Values, operator: Operator, *inputs: Value, **attributes: object) -> Value:
    rest = map(values.integer, operator.inputs[len(inputs) :])
    dtype = None if operator.output.dtype.is_float else operator.output.dtype
    return values.emit(
        operator.kind, *inputs, *rest, dtype=dtype, **operator.attributes | attributes
    )


def _scalar_operand(operator: Operator) -> tuple[Value, float] | None:
    """The run-time operand and the number, if the other operand is just a number."""
    for x, other in (operator.inputs[:2], operator.inputs[1::-1]):
        if other.data is not None and other.size == 1:
            return x, float(other.data.item())
    return None


@_rule("QUANTIZE")
def _quantize(values: Values, operator: Operator) -> Value:
    return values.rounded(operator.inputs[0], grid_of(operator)).value


@_rule("CAST")
def _cast(values: Values, operator: Operator) -> Fixed | Value:
    source, result = operator.inputs[0], operator.output
    if not source.dtype.is_float:
        x = Fixed(values.integer(source), 1.0, values.plan.ranges[source].peak)
        values.is_approximate |= x.reach > WIDE_REACH  # Arithmetic on it will drop its last bits.
        return values.saturated(x, max(values.plan.ranges[result].peak, 1))
    if result.dtype.is_float:
        return values.raw(source)
    values.is_approximate = True
    return values.on_grid(source, Grid(result.dtype, 1.0)).value


@_rule("RESHAPE", "TRANSPOSE", "SLICE", "TILE", "REVERSE", "IDENTITY")
@_rule("GATHER", "PAD", "CONCAT", "SCATTER", "SELECT")
def _move(values: Values, operator: Operator) -> Fixed:
    sources = [value for value in operator.inputs if value.dtype.is_float]
    forms = dict(zip(sources, values.alike(sources, operator.output), strict=True))
    inputs = [forms[v].value if v in forms else values.integer(v) for v in operator.inputs]
    reach = max(x.reach for x in forms.values())
    return replace(forms[sources[0]], value=_again(values, operator, *inputs), reach=reach)


def _clipped(values: Values, source: Value, bounds: Range) -> Fixed:
    x = values.raw(source)
    return replace(x, clip=x.clip.within(bounds))


@_rule("CLAMP")
def _clamp(values: Values, operator: Operator) -> Fixed:
    bounds = Range(float(operator.attributes["min_val"]), float(operator.attributes["max_val"]))
    return _clipped(values, operator.inputs[0], bounds)


def _aligned(values: Values, operator: Operator) -> list[Fixed]:
    operands = [values.operand(value) for value in operator.inputs]
    return values.aligned(operands, max(x.bound for x in operands))


@_rule("MAXIMUM", "MINIMUM")
def _extreme(values: Values, operator: Operator) -> Fixed:
    if pair := _scalar_operand(operator):
        bounds = Range(low=pair[1]) if operator.kind == "MAXIMUM" else Range(high=pair[1])
        return _clipped(values, pair[0], bounds)
    a, b = _aligned(values, operator)
    return replace(a, value=_again(values, operator, a.value, b.value), reach=max(a.reach, b.reach))


@_rule("EQUAL", "GREATER", "GREATER_EQUAL")
def _compare(values: Values, operator: Operator) -> Value:
    values.is_approximate = True
    return _again(values, operator, *(x.value for x in _aligned(values, operator)))


@_rule("ADD", "SUB")
def _add(values: Values, operator: Operator) -> Fixed:
    return values.add(operator.kind, *map(values.operand, operator.inputs))


@_rule("NEGATE")
def _negate(values: Values, operator: Operator) -> Fixed:
    return values.negated(values.operand(operator.inputs[0]))


@_rule("ABS")
def _absolute(values: Values, operator: Operator) -> Fixed:
    x = values.signable(values.operand(operator.inputs[0]))
    return replace(x, value=values.emit("ABS", x.value))


@_rule("MUL")
def _multiply(values: Values, operator: Operator) -> Fixed:
    if (pair := _scalar_operand(operator)) and 0 < abs(factor := pair[1]) < np.inf:
        x = values.raw(pair[0]) if factor > 0 else values.negated(values.raw(pair[0]))
        clip = Range(*(end * abs(factor) for end in x.clip))
        return replace(x, scale=x.scale * abs(factor), clip=clip)
    return values.product(*values.factors(operator))


@_rule("REDUCE_SUM")
def _sum(values: Values, operator: Operator) -> Fixed:
    return values.summed(values.operand(operator.inputs[0]), operator.attributes["axis"])


@_rule("REDUCE_MAX", "REDUCE_MIN", "MAX_POOL2D", "ARGMAX")
def _pick(values: Values, operator: Operator) -> Fixed | Value:
    source = operator.inputs[0]
    wide = operator.kind.startswith("REDUCE") and values.plan.target.takes(
        operator.kind, DType.INT32
    )
    x = values.plain(source) if wide else values.narrow(source)
    result = _again(values, operator, x.value)
    return result if operator.kind == "ARGMAX" else replace(x, value=result)


@_rule("AVG_POOL2D")
def _average(values: Values, operator: Operator) -> Fixed:
    """It rounds at its input's step, so 8-bit data is widened unless that is the step wanted."""
    source, destination = operator.inputs[0], values.plan.destinations.get(operator.output)
    x = values.narrow(source)
    if x.dtype is DType.INT8 and (destination is None or destination.scale < x.scale):
        x = values.narrow(source, DType.INT16)
    values.is_approximate |= destination is None or destination.scale < x.scale
    # An average needs no zero point: it comes out with the one that went in.
    point = constant([0], x.dtype)
    return replace(x, value=_again(values, operator, x.value, point, point, acc_type=DType.INT32))


@_rule("RESIZE")
def _resize(values: Values, operator: Operator) -> Fixed:
    if operator.attributes["mode"] == "NEAREST":
        x = values.narrow(operator.inputs[0])
        return replace(x, value=_again(values, operator, x.value))
    x, scale = values.symmetric(operator.inputs[0]), operator.setting(1)
    gain = int(scale[0] * scale[2])
    return Fixed(
        _again(values, operator, x.value), x.scale / gain, x.reach * gain, x.zero_point * gain
    )


@_rule("MATMUL")
def _matmul(values: Values, operator: Operator) -> Fixed:
    operands = [values.symmetric(value) for value in operator.inputs[:2]]
    if any(x.dtype is not DType.INT8 for x in operands):
        dtype = DType.INT16 if values.plan.target.takes("MATMUL", DType.INT16) else DType.INT8
        operands = [values.symmetric(value, dtype) for value in operator.inputs[:2]]
    return multiply_tensors(values, operator, *operands)


@_rule("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")
def _convolve(values: Values, operator: Operator) -> Fixed:
    source, weights, bias = operator.inputs[:3]
    if weights.data is None:
        y = multiply_tensors(
            values, operator, values.symmetric(source), values.narrow(weights, DType.INT8)
        )
    else:
        x = (values.symmetric if operator.kind == "TRANSPOSE_CONV2D" else values.narrow)(source)
        fused = np.zeros(1) if bias.data is None else bias.data
        y, is_exact = values.plan.filters.convolve(values, operator, x, fused)
        if values.exact and not is_exact and not values.plan.target.is_integer:
            raise NotInteger("its weights are not 8-bit integers")
        values.is_approximate |= not is_exact
    if bias.data is not None and (weights.data is not None or not bias.data.any()):
        return y
    offset = values.widened(values.operand(bias))
    spread = values.reshape(offset.value, (1,) * (y.value.rank - 1) + bias.shape)
    return values.add("ADD", y, replace(offset, value=spread))
