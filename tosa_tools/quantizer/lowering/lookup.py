"""Lowers an elementwise function of one tensor to TABLE."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tosa_tools.devices.ethos_u.cheap_forms import SMALL_TENSOR
from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.builder import constant
from tosa_tools.ir.graph import Value
from tosa_tools.ir.quant_params import QuantParams, Range
from tosa_tools.quantizer.analysis.functions import ElementwiseFunction
from tosa_tools.quantizer.errors import NoIntegerForm
from tosa_tools.quantizer.lowering.arithmetic import Arithmetic
from tosa_tools.quantizer.lowering.context import Context
from tosa_tools.quantizer.lowering.fixed_point import FixedPoint
from tosa_tools.quantizer.lowering.limbs import constant_limbs
from tosa_tools.quantizer.lowering.octaves import OctaveIndex, emit_table, fit_octaves, round_table
from tosa_tools.quantizer.lowering.reciprocals import reciprocal
from tosa_tools.quantizer.lowering.rules import RULES, STAIRS
from tosa_tools.quantizer.lowering.tables import Table, Tolerance, active_domain, values_on
from tosa_tools.quantizer.params import params_covering, power_of_two_above
from tosa_tools.quantizer.planning.groups import suits_a_table
from tosa_tools.spec.types import DType

_GATE_DOMAIN = Range(-64, 64)
_NARROW = 3  # A gate is narrow if its argument reaches so many times as far as it bends.
_SMALL_OF_32_BITS = 1 / 256
_SHORT_SUM = 64  # The errors of so many 16-bit terms stay far below one 8-bit step.


def needs_table(context: Context, value: Value, function: ElementwiseFunction) -> bool:
    """Return whether to look a function up whole. If not, its last operator has a rule."""
    if function.is_arithmetic or not context.config.is_calibrated:
        return not function.is_arithmetic
    # A table would turn each stair into a ramp.
    has_stairs = any(operator.kind in STAIRS for operator in function.operators)
    is_apart = has_stairs and function.operators[-1].kind in RULES
    return not (is_apart or _has_narrow_gate(context, value, function.argument))


def _has_narrow_gate(context: Context, value: Value, argument: Value) -> bool:
    """Find a product such as x * sigmoid(x), whose bend a table of all of x would pass over."""
    functions, domain = context.analysis.functions, context.analysis.ranges[argument]
    if value not in functions or not (product := value.made_by("MUL")) or not domain.is_known:
        return False
    varying = [each for each in product.inputs[:2] if each.data is None]
    if len(varying) == 1:
        return _has_narrow_gate(context, varying[0], argument)
    gates = [functions[x] for x in varying if x in functions and not functions[x].is_arithmetic]
    with suppress(NoIntegerForm):
        return (
            len(gates) == 1
            and _NARROW * context.tables.domain(gates[0], [domain]).peak < domain.peak
        )
    return False


def look_up_int8(context: Context, value: Value, params: QuantParams) -> FixedPoint | None:
    """Compute an INT8 function of an INT8 argument with a table of all 256 results.

    Return None if the value is no such function, or if RESCALE and CLAMP do as well.
    """
    function, tensors = context.analysis.functions.get(value), context.tensors
    if function is None or params.dtype is not DType.INT8 or tensors.is_defined(value):
        return None
    if not suits_a_table(function):
        return None
    x, domain = tensors.get(function.argument), None
    if x and x.dtype is DType.INT8 and context.arithmetic.is_narrow(x):
        index = context.operands.narrow(function.argument)
    elif context.config.precisions[function.argument].is_8_bit:
        domain = active_domain(function, context.analysis.ranges[function.argument])
        index = tensors.quantized(function.argument, params_covering(domain, DType.INT8))
    else:
        return None
    points = index.params.dequantize(np.arange(-128, 128))
    if domain:  # The ends stand for all that saturates, and the function may jump just beyond them.
        points[[0, -1]] = Range.of(points).joined(domain)
    entries = params.quantize(function(points))
    return FixedPoint.full_range(
        context.builder.emit("TABLE", index.value, constant(entries)), params
    )


def look_up(context: Context, value: Value, function: ElementwiseFunction) -> FixedPoint:
    """Compute a function to 16 bits or more, in the cheapest way that its argument allows."""
    arithmetic, context.tensors.is_approximate = context.arithmetic, True
    given, x = function, context.tensors.unrounded(function.argument)
    candidates = context.analysis.ranges.table_domains(function.argument)
    # A power of two of a narrow input's own step loses nothing on the way in.
    unit = x.scale if x.dtype.bits <= 16 else 1.0
    if _is_gate(function):  # Every step then has the same table, and an NPU loads it once.
        candidates, unit = [_GATE_DOMAIN], 1.0
    elif x.dtype is DType.INT16 and x.zero_point:  # The stored value itself is the best index.
        offset = -x.zero_point * x.scale
        clip, *candidates = (Range(a - offset, b - offset) for a, b in (x.clip, *candidates))
        x = replace(x.without_zero_point(), max_steps=32768, clip=clip)
        function = replace(function, offset=offset)
    wanted = context.analysis.consumer_params.get(value) if arithmetic.is_exact else None
    if wanted:  # Beyond its consumer's range, even a pole only saturates.
        margin = (wanted.range.high - wanted.range.low) / 8
        function = replace(
            function, clip=Range(wanted.range.low - margin, wanted.range.high + margin)
        )
    dtype = context.config.precisions[value].dtype
    needs_all_bits = wanted.dtype.bits > 8 if wanted else dtype is DType.INT32
    tolerance = Tolerance(
        2.0**-11 if dtype.bits > 8 else 2.0**-9, wanted.scale / 2 if wanted else None
    )
    if dtype is DType.INT32 and not arithmetic.is_exact:
        tolerance = replace(tolerance, small=_SMALL_OF_32_BITS)
    domain = context.tables.domain(function, candidates)
    radius = unit * power_of_two_above(domain.peak / unit)
    tables = context.tables.fit(function, domain, radius, tolerance)
    result = None
    if len(tables) > 1 or not (_is_gate(given) or value.size > SMALL_TENSOR):
        if result := _look_up_bytes(context, value, x, function, domain, needs_all_bits):
            return result
        is_reciprocal = [op.kind for op in function.operators] == ["RECIPROCAL"]
        if is_reciprocal and function is given and domain.low > 0:
            return reciprocal(arithmetic, x, domain.low, 3 if needs_all_bits else 2)
    if len(tables) == 1:
        result = _emit_table(arithmetic, x, tables[0])
    else:
        x = x if x.is_plain else arithmetic.widen(x)
        if len(tables) > 2:
            result = _look_up_by_octave(arithmetic, x, function, domain, tolerance)
        if result is None:
            return arithmetic.sum_of([_emit_table(arithmetic, x, table) for table in tables])
    return result if needs_all_bits else round_table(arithmetic, result)


def _look_up_bytes(
    context: Context,
    value: Value,
    x: FixedPoint,
    function: ElementwiseFunction,
    domain: Range,
    needs_all_bits: bool,
) -> FixedPoint | None:
    """Look up each byte of the result in an INT8 table, if the argument has only 256 values."""
    low, high = _steps_spanning(function, domain, x.scale)
    if high - low > 255 or x.params.channel_scales or x.clip != Range():
        return None
    point = x.zero_point if x.dtype is DType.INT8 else -128 - low
    index = context.arithmetic.requantize(x, QuantParams(DType.INT8, x.scale, point))
    entries = values_on(function, index.params.dequantize(np.arange(-128, 128)).clip(*domain))
    readers = context.analysis.users.get(value, ())
    sums = (value.size // op.output.size for op in readers if op.kind == "REDUCE_SUM")
    needs_all_bits |= context.arithmetic.is_exact and max(sums, default=1) > _SHORT_SUM
    return context.arithmetic.sum_of(
        [
            limb.with_value(context.builder.emit("TABLE", index.value, limb.value))
            for limb in constant_limbs(entries, DType.INT8, 3 if needs_all_bits else 2)
        ]
    )


def _steps_spanning(function: ElementwiseFunction, domain: Range, step: float) -> tuple[int, int]:
    """Return the steps that enclose the domain and zero.

    An end that is a hair beyond a step is taken to be on it, unless the function jumps there.
    """
    ends = np.array(domain.joined(Range(0, 0))) / step
    outer, nearest = np.array([math.floor(ends[0]), math.ceil(ends[1])]), np.rint(ends)
    at_ends, at_nearest = (function((x * step).clip(*domain)) for x in (ends, nearest))
    is_on_step = (np.abs(ends - nearest) <= 1e-3) & np.isclose(at_ends, at_nearest, 1e-4, 0)
    low, high = np.where(is_on_step, nearest, outer)
    return int(low), int(high)


def _is_gate(function: ElementwiseFunction) -> bool:
    """Return whether this is a recurrent layer's tanh or sigmoid, perhaps of a scaled argument."""
    *before, last = function.operators
    is_saturating = last.kind in ("TANH", "SIGMOID") and Annotation.RECURRENT in last.annotations
    return (
        is_saturating
        and all(Annotation.RECURRENT in op.annotations and op.kind == "MUL" for op in before)
        and _saturates(function)
    )


def _saturates(function: ElementwiseFunction) -> bool:
    ends = np.array(_GATE_DOMAIN)
    return bool(np.allclose(function(ends), function(ends / 2), 0, 1e-6))


def _look_up_by_octave(
    arithmetic: Arithmetic,
    x: FixedPoint,
    function: ElementwiseFunction,
    domain: Range,
    tolerance: Tolerance,
) -> FixedPoint | None:
    """Look up a function that is steep towards zero. Return None if it is steep elsewhere too."""
    if domain.low < 0:
        return None
    x = arithmetic.widen(x)
    values = fit_octaves(function, domain, x.scale, tolerance)
    if values is None:
        return None
    return OctaveIndex.of(arithmetic, arithmetic.with_scalar("MAXIMUM", x.value, 0)).interpolate(
        values
    )


def _emit_table(arithmetic: Arithmetic, x: FixedPoint, table: Table) -> FixedPoint:
    if table.center:
        center = np.full((1,) * x.value.rank, table.center)
        params = QuantParams(DType.INT32, abs(table.center) / (1 << 24))
        x = arithmetic.add("SUB", x, FixedPoint.of_constant(center, params))
    index = arithmetic.requantize(x, QuantParams(DType.INT16, table.radius / 32768))
    return emit_table(arithmetic, index.value, table.entries, table.scale)
