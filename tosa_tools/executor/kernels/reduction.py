"""Implements the reductions and ARGMAX."""

import numpy as np

from tosa_tools.executor.kernels.common import extremum, in_fp32, magnitude, require_fit
from tosa_tools.executor.kernels.registry import Kernel, kernel
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array, DType

# Arm's model, our C and onnxruntime's forests add in order. A tied vote must fall alike here.
_MOST_IN_ORDER = 2048


def _along_axis(operator: Operator, combine: np.ufunc) -> Kernel:
    axis = operator.attributes["axis"]
    return in_fp32(operator, lambda x: combine.reduce(x, axis, keepdims=True))


@kernel("REDUCE_ALL", "REDUCE_ANY")
def _all_or_any(operator: Operator) -> Kernel:
    return _along_axis(operator, np.logical_and if operator.kind == "REDUCE_ALL" else np.logical_or)


@kernel("REDUCE_MAX", "REDUCE_MIN")
def _largest_or_smallest(operator: Operator) -> Kernel:
    return _along_axis(operator, extremum(operator, operator.kind == "REDUCE_MAX"))


@kernel("REDUCE_PRODUCT")
def _product(operator: Operator) -> Kernel:
    axis = operator.attributes["axis"]
    # In fp32, a partial product could overflow where the whole does not.
    return in_fp32(operator, lambda x: x.prod(axis, np.float64, keepdims=True).astype(np.float32))


@kernel("REDUCE_SUM")
def _sum(operator: Operator) -> Kernel:
    axis = operator.attributes["axis"]
    if operator.output.dtype.is_float and operator.inputs[0].size <= _MOST_IN_ORDER:
        return in_fp32(operator, lambda x: x.cumsum(axis).take([-1], axis))
    if operator.output.dtype.is_float:
        return _along_axis(operator, np.add)

    def run(x: Array) -> Array:
        if magnitude(x) * x.shape[axis] >= 1 << 31:
            require_fit(x.cumsum(axis, np.int64), DType.INT32, "a partial sum")
        total: Array = x.sum(axis, np.int32, keepdims=True)
        return total

    return run


@kernel("ARGMAX")
def _argmax(operator: Operator) -> Kernel:
    axis, skips_nan = operator.attributes["axis"], extremum(operator) is np.fmax

    def run(x: Array) -> Array:
        if skips_nan:
            x = x == np.fmax.reduce(x, axis, keepdims=True)
        return np.asarray(x.argmax(axis), np.int32)

    return in_fp32(operator, run)
