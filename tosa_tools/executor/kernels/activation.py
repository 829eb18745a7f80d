"""Implements the unary float functions, CLAMP and TABLE."""

import numpy as np

from tosa_tools.executor.kernels.common import in_fp32, in_pieces, require_fit
from tosa_tools.executor.kernels.registry import Kernel, kernel
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array, DType

_ONE = np.float32(1)
# erf(x) = tanh(x * P(x * x)). P is a weighted least-squares fit on [0, 4], highest power first.
# From 4 on, erf rounds to 1 in fp32.
_ERF_END = np.float32(4)
_ERF_POLYNOMIAL = tuple(map(np.float32, (
    5.4196767e-09, 2.7621478e-08, -4.794988e-06, 8.459803e-05,
    -0.00061484077, -0.00019528631, 0.10276987, 1.1283792,
)))  # fmt: skip


def _erf(x: Array) -> Array:
    x = x.clip(-_ERF_END, _ERF_END)
    square = x * x
    total: Array = square * _ERF_POLYNOMIAL[0]
    for coefficient in _ERF_POLYNOMIAL[1:-1]:
        total += coefficient
        total *= square
    total += _ERF_POLYNOMIAL[-1]
    total *= x
    np.tanh(total, out=total)
    return total


def _sigmoid(x: Array) -> Array:
    result: Array = np.negative(x)
    np.exp(result, out=result)
    result += _ONE
    np.divide(_ONE, result, out=result)
    return result


_FUNCTIONS: dict[str, Kernel] = {
    "CEIL": np.ceil,
    "COS": np.cos,
    "ERF": in_pieces(_erf, np.dtype(np.float32)),
    "EXP": np.exp,
    "FLOOR": np.floor,
    "LOG": np.log,
    "RECIPROCAL": lambda x: _ONE / x,
    "RSQRT": lambda x: _ONE / np.sqrt(x),
    "SIGMOID": _sigmoid,
    "SIN": np.sin,
    "TANH": np.tanh,
}


@kernel(*_FUNCTIONS)
def _function(operator: Operator) -> Kernel:
    return in_fp32(operator, _FUNCTIONS[operator.kind])


@kernel("CLAMP")
def _clamp(operator: Operator) -> Kernel:
    dtype = operator.output.dtype
    scalar = np.float32 if dtype.is_float else dtype.numpy.type
    low, high = scalar(operator.attributes["min_val"]), scalar(operator.attributes["max_val"])
    if dtype.is_float and operator.attributes["nan_mode"] == "IGNORE":
        return in_fp32(operator, lambda x: np.where(np.isnan(x), low, x.clip(low, high)))
    return in_fp32(operator, lambda x: x.clip(low, high))


@kernel("TABLE")
def _table(operator: Operator) -> Kernel:
    table = operator.setting(1)
    if operator.inputs[0].dtype is DType.INT8:
        by_bits = np.concatenate([table[128:], table[:128]])
        return in_pieces(lambda x: by_bits.take(x.view(np.uint8)), table.dtype)
    steps = np.diff(table.astype(np.int32))
    bases = table[:-1].astype(np.int32) << 7
    steep = not -32768 <= steps.min() <= steps.max() <= 32767

    def interpolate(x: Array) -> Array:
        index = (x >> 7).astype(np.intp)
        index += 256
        result: Array = steps.take(index)
        if steep:
            require_fit(result, DType.INT16, "the step between two table entries")
        result *= x & 127
        result += bases.take(index)
        return result

    return in_pieces(interpolate, np.dtype(np.int32))
