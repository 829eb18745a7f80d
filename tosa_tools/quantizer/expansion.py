"""Writes the QUANTIZE and DEQUANTIZE that remain beside float operators as TOSA operators."""

import numpy as np

from tosa_tools.ir.builder import Builder, filled
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.qdq import QDQ
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.spec.types import DType


def _quantize(builder: Builder, x: Value, params: QuantParams) -> Value:
    """Round with CAST, which takes ties to even and saturates, as ONNX does."""
    dtype, point = params.dtype, params.zero_point
    steps = builder.multiply(x, filled(1 / params.scale, DType.FP32, x.rank))
    if not point:
        return builder.cast(steps, dtype)
    if dtype is DType.INT8:
        return builder.rescale(builder.cast(steps, DType.INT16), dtype, zero_points=(0, point))
    low, high = np.subtract(dtype.limits, point).tolist()
    whole = builder.cast(builder.clamp(steps, low, high), DType.INT32)
    return builder.cast(builder.emit("ADD", whole, filled(point, DType.INT32, x.rank)), dtype)


def _dequantize(builder: Builder, x: Value, params: QuantParams) -> Value:
    steps = builder.cast(x, DType.FP32)
    if params.zero_point:
        steps = builder.emit("SUB", steps, filled(params.zero_point, DType.FP32, x.rank))
    return builder.multiply(steps, filled(params.scale, DType.FP32, x.rank))


def _after_dequantize(block: Block) -> set[Value]:
    """Find the floats that are computed from rounded values."""
    found: set[Value] = set()
    for operator in block.operators:
        if operator.kind == "DEQUANTIZE" or not found.isdisjoint(operator.inputs):
            found.update(value for value in operator.outputs if value.dtype.is_float)
    return found


def expand_qdq(block: Block, is_calibrated: bool) -> None:
    """Expand them. Where the rounding is ours and not the model's, NaN is quantised as 0.

    Rounding can turn a quotient into 0 / 0, and a CAST of NaN is unpredictable.
    """
    rounded = _after_dequantize(block) if is_calibrated else set()
    guarded = {op for op in block.operators if op.kind == "QUANTIZE" and op.inputs[0] in rounded}

    def expand(builder: Builder, operator: Operator) -> Value | None:
        if operator.kind not in QDQ:
            return None
        x = operator.inputs[0]
        if operator.kind == "DEQUANTIZE":
            return _dequantize(builder, x, operator.quant_params)
        if operator in guarded:
            x = builder.emit("SELECT", builder.emit("EQUAL", x, x), x, filled(0, x.dtype, x.rank))
        return _quantize(builder, x, operator.quant_params)

    rewrite(block, expand)
