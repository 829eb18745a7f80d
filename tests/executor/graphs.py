"""Builds small working graphs for the executor's tests."""

import numpy as np

from tosa_tools.executor.program import Program
from tosa_tools.ir.builder import Builder, constant
from tosa_tools.ir.graph import MAIN, Block, Graph, Value
from tosa_tools.spec.types import DType

INT_MIN, INT_MAX = DType.INT32.limits


def block(name, build, *inputs):
    builder = Builder()
    outputs = build(builder, *inputs)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    return Block(name, list(inputs), outputs, builder.operators)


def program(build, *inputs, regions=()):
    return Program(Graph([block(MAIN, build, *inputs), *regions]))


def like(array):
    return Value(DType.of(array.dtype), array.shape)


def compute(kind, *operands, **attributes):
    """Run one operator. Arrays become run-time inputs, and `Value` operands are constants."""
    arrays = [x for x in operands if not isinstance(x, Value)]
    values = [x if isinstance(x, Value) else like(x) for x in operands]
    inputs = [value for value in values if value.data is None]
    built = program(lambda builder, *_: builder.emit(kind, *values, **attributes), *inputs)
    return built.execute(arrays)[0]


def typed(dtype):
    return lambda *values: np.array(values, dtype)


i8, i16, i32, f32 = map(typed, (np.int8, np.int16, np.int32, np.float32))


def convolve(kind, x, weight, bias=None, zero_points=(0, 0), **attributes):
    result = {"int8": DType.INT32, "int16": DType.INT48, "float32": DType.FP32}[x.dtype.name]
    shape = {"stride": (1, 1), "out_pad": (0,) * 4, "pad": (0,) * 4, "dilation": (1, 1)}
    points = (
        constant(np.array([z], y.dtype)) for z, y in zip(zero_points, (x, weight), strict=True)
    )
    bias = constant([0] if bias is None else bias, result)
    return compute(kind, x, constant(weight), bias, *points, acc_type=result, **shape | attributes)


def rescale(x, dtype, multiplier, shift, zero_points=(0, 0), **attributes):
    plain = {
        "scale32": multiplier.dtype == np.int32,
        "rounding_mode": "SINGLE_ROUND",
        "per_channel": len(multiplier) > 1,
        "input_unsigned": False,
        "output_unsigned": False,
    }
    points = constant([zero_points[0]], DType.of(x.dtype)), constant([zero_points[1]], dtype)
    return compute("RESCALE", x, multiplier, shift, *points, dtype=dtype, **plain | attributes)
