"""States what a plan promises, as a float graph that rounds at every planned point.

It is the quantiser's specification. A lowering may round less, as when it fuses two operators, but
must not lose more. It uses none of the lowering's integer forms.
"""

import numpy as np

from tosa_tools.ir.builder import constant
from tosa_tools.ir.cloning import clone
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.quantizer.analysis.block import Analysis, analyze
from tosa_tools.quantizer.analysis.filters import as_rows, from_rows, has_constant_weights
from tosa_tools.quantizer.params import params_covering
from tosa_tools.quantizer.planning.config import QuantConfig
from tosa_tools.quantizer.planning.headroom import expected_ranges
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.quantizer.planning.sharing import shared_scales
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

# These read a wide value with all its bits. Any other operator reads it in its narrow type.
_ARITHMETIC = ("ADD", "SUB", "MUL", "NEGATE", "ABS", "CLAMP", "MAXIMUM", "MINIMUM", "REDUCE_SUM")


def fake_quantized(graph: Graph, config: QuantConfig) -> Graph:
    """Return a copy of a calibrated float graph, with its operands rounded as planned."""
    copy, copies = clone(graph)
    block, config = copy.main, config.for_copy(copies)
    assert config.statistics
    shared = shared_scales(block, config.statistics.ranges)
    expected = expected_ranges(config.statistics, config.precisions, shared)
    analysis = analyze(block, config.statistics.ranges, expected, set[Value]().union(*shared))
    precisions = config.precisions
    with Editor(block) as editor:
        for operator, following in zip(block.operators, [*block.operators[1:], None], strict=False):
            editor.insert_before(operator)
            operands = [
                _operand(editor, operator, v, analysis, precisions) for v in operator.inputs
            ]
            editor.set_inputs(operator, operands)
            editor.insert_before(following)
            for index, value in enumerate(operator.outputs):
                if _is_rounded(value) and not _is_inside_a_table(value, analysis):
                    precision = precisions[value]
                    dtype = DType.INT16 if precision.is_wide else precision.narrow_type
                    editor.set_result(operator, index, exact := Value(value.dtype, value.shape))
                    _round_into(editor, exact, _params(value, dtype, analysis), value)
    return copy


def _is_rounded(value: Value) -> bool:
    return value.dtype is DType.FP32 and value.size > 0


def _is_inside_a_table(value: Value, analysis: Analysis) -> bool:
    readers = analysis.users.get(value, ())
    return bool(readers) and all(_reads_inside_a_table(x, value, analysis) for x in readers)


def _reads_inside_a_table(reader: Operator, value: Value, analysis: Analysis) -> bool:
    """One table holds a whole elementwise function, and rounds nothing inside it."""
    function = analysis.functions.get(reader.output)
    return function is not None and not function.is_arithmetic and value is not function.argument


def _operand(
    editor: Editor, reader: Operator, value: Value, analysis: Analysis, precisions: Precisions
) -> Value:
    if not _is_rounded(value) or value not in reader.data_inputs:
        return value
    if has_constant_weights(reader) and value in reader.inputs[1:]:
        return _rounded_weights(reader, precisions) if value is reader.inputs[1] else value
    if _reads_inside_a_table(reader, value, analysis):
        return value
    params = _params(value, _type(reader, value, precisions), analysis)
    if value.data is not None:
        return constant(params.dequantize(params.quantize(value.data)), value.dtype)
    return _round_into(editor, value, params, Value(value.dtype, value.shape))


def _params(value: Value, dtype: DType, analysis: Analysis) -> QuantParams:
    return params_covering(analysis.ranges[value], dtype)


def _type(reader: Operator, value: Value, precisions: Precisions) -> DType:
    if value.data is not None:  # A constant is as narrow as the operator's other tensors.
        others = [x for x in (*reader.inputs, reader.output) if x.data is None and x.dtype.is_float]
        is_narrow = any(precisions[x].dtype is DType.INT8 for x in others)
        return DType.INT8 if is_narrow else DType.INT16
    precision = precisions[value]
    if precision.is_wide and (reader.kind in _ARITHMETIC or reader.has(Trait.MOVEMENT)):
        return DType.INT16
    return precision.narrow_type


def _rounded_weights(operator: Operator, precisions: Precisions) -> Value:
    """Round each channel's weights to the nearest step."""
    weights = operator.inputs[1]
    assert weights.data is not None
    rows = as_rows(operator, weights.data)
    steps = (np.abs(rows).max(1) / precisions.weight_levels(weights))[:, None]
    rounded = np.rint(rows / np.where(steps, steps, 1)) * steps
    return constant(from_rows(operator, rounded), weights.dtype)


def _round_into(editor: Editor, source: Value, params: QuantParams, result: Value) -> Value:
    stored = editor.emit("QUANTIZE", source, dtype=params.dtype, params=params)
    return editor.append(Operator("DEQUANTIZE", [stored], [result], {"params": params})).output
