"""Lowers an elementwise function of one tensor to TABLE."""

from dataclasses import replace

import numpy as np

from tosa_tools.ir.builder import constant
from tosa_tools.ir.graph import Value
from tosa_tools.ir.quant_params import QuantParams, Range
from tosa_tools.quantizer.analysis.functions import ElementwiseFunction
from tosa_tools.quantizer.lowering.arithmetic import Arithmetic
from tosa_tools.quantizer.lowering.context import Context
from tosa_tools.quantizer.lowering.fixed_point import FixedPoint
from tosa_tools.quantizer.lowering.octaves import emit_table
from tosa_tools.quantizer.lowering.tables import Table, active_domain
from tosa_tools.quantizer.params import params_covering, power_of_two_above
from tosa_tools.quantizer.planning.precision import Precision
from tosa_tools.spec.types import DType


def look_up_int8(context: Context, value: Value, params: QuantParams) -> FixedPoint | None:
    """Compute an INT8 function of an INT8 argument with a table of all 256 results.

    Return None if the value is no such function, or if RESCALE and CLAMP do as well.
    """
    function, tensors = context.analysis.functions.get(value), context.tensors
    if function is None or params.dtype is not DType.INT8 or tensors.is_defined(value):
        return None
    if function.is_arithmetic and len(function.operators) < 3:
        return None
    x = tensors.get(function.argument)
    if x and x.dtype is DType.INT8 and context.arithmetic.is_narrow(x):
        index = context.operands.narrow(function.argument)
    elif context.config.precisions[function.argument] == Precision(DType.INT8):
        domain = active_domain(function, context.analysis.ranges[function.argument])
        index = tensors.quantized(function.argument, params_covering(domain, DType.INT8))
    else:
        return None
    entries = params.quantize(function(index.params.dequantize(np.arange(-128, 128))))
    return FixedPoint.full_range(
        context.builder.emit("TABLE", index.value, constant(entries)), params
    )


def look_up_int16(context: Context, value: Value, function: ElementwiseFunction) -> FixedPoint:
    """Compute a function with one or more interpolated INT16 tables."""
    x, context.tensors.is_approximate = context.tensors.unrounded(function.argument), True
    candidates = context.analysis.ranges.table_domains(function.argument)
    if x.dtype is DType.INT16 and x.zero_point:  # The stored value itself is the best index.
        offset = -x.zero_point * x.scale
        clip, *candidates = (Range(a - offset, b - offset) for a, b in (x.clip, *candidates))
        x = replace(x.without_zero_point(), max_steps=32768, clip=clip)
        function = replace(function, offset=offset)
    wanted = context.analysis.consumer_params.get(value) if context.arithmetic.is_exact else None
    if wanted:  # Beyond its consumer's range, even a pole only saturates.
        margin = (wanted.range.high - wanted.range.low) / 8
        function = replace(
            function, clip=Range(wanted.range.low - margin, wanted.range.high + margin)
        )
    domain = context.tables.domain(function, candidates)
    # A power of two of a narrow input's own step loses nothing on the way in.
    unit = x.scale if x.dtype.bits <= 16 else 1.0
    radius = unit * power_of_two_above(domain.peak / unit)
    tables = context.tables.fit(function, domain, radius, wanted.scale / 2 if wanted else None)
    if len(tables) > 1 and not x.is_plain:
        x = context.arithmetic.widen(x)
    return context.arithmetic.sum_of(
        [_emit_table(context.arithmetic, x, table) for table in tables]
    )


def _emit_table(arithmetic: Arithmetic, x: FixedPoint, table: Table) -> FixedPoint:
    if table.center:
        center = np.full((1,) * x.value.rank, table.center)
        params = QuantParams(DType.INT32, abs(table.center) / (1 << 24))
        x = arithmetic.add("SUB", x, FixedPoint.of_constant(center, params))
    index = arithmetic.requantize(x, QuantParams(DType.INT16, table.radius / 32768))
    return emit_table(arithmetic, index.value, table.entries, table.scale)
