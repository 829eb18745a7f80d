"""Writes the QUANTIZE and DEQUANTIZE that remain beside float operators as TOSA operators."""

import numpy as np

from tosa_tools.ir.builder import Builder, filled
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.spec.types import DType


def _quantize(builder: Builder, x: Value, dtype: DType, scale: float, point: int) -> Value:
    """CAST rounds to the nearest even number and saturates, as ONNX does."""
    steps = builder.multiply(x, filled(1 / scale, DType.FP32, x.rank))
    if not point:
        return builder.cast(steps, dtype)
    if dtype is DType.INT8:
        return builder.rescale(builder.cast(steps, DType.INT16), dtype, zero_points=(0, point))
    low, high = np.subtract(dtype.limits, point).tolist()
    whole = builder.cast(builder.clamp(steps, low, high), DType.INT32)
    return builder.cast(builder.emit("ADD", whole, filled(point, DType.INT32, x.rank)), dtype)


def _dequantize(builder: Builder, x: Value, scale: float, point: int) -> Value:
    steps = builder.cast(x, DType.FP32)
    if point:
        steps = builder.emit("SUB", steps, filled(point, DType.FP32, x.rank))
    return builder.multiply(steps, filled(scale, DType.FP32, x.rank))


def _expand(builder: Builder, operator: Operator) -> Value | None:
    if operator.kind not in ("QUANTIZE", "DEQUANTIZE"):
        return None
    grid = operator.attributes["scale"], operator.attributes["zero_point"]
    if operator.kind == "QUANTIZE":
        return _quantize(builder, operator.inputs[0], operator.output.dtype, *grid)
    return _dequantize(builder, operator.inputs[0], *grid)


def expand_drafts(graph: Graph) -> None:
    for block in graph.blocks:
        rewrite(block, _expand)
