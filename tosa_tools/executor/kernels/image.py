"""Implements RESIZE, along one axis and then the other."""

import numpy as np

from tosa_tools.executor.kernels.common import in_fp32, integers, shrinking_first
from tosa_tools.executor.kernels.registry import Kernel, kernel, usual_scratch
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array


def _samples(operator: Operator, axis: int) -> tuple[Array, Array, Array, int]:
    """Return the input indices before and after each output, and its offset between them.

    The offset is a fraction, given as its numerators and their denominator.
    """
    unit, step = integers(operator, 1)[2 * axis - 2 : 2 * axis]
    positions = np.arange(operator.output.shape[axis]) * step + integers(operator, 2)[axis - 1]
    index, rest = np.divmod(positions, unit)
    last = operator.inputs[0].shape[axis] - 1
    return np.maximum(index, 0), np.minimum(index + 1, last), rest, unit


@kernel("RESIZE", scratch=lambda operator: 2 * usual_scratch(operator))
def _resize(operator: Operator) -> Kernel:
    dtype = operator.output.dtype
    working = np.dtype(np.float32) if dtype.is_float else dtype.numpy

    def nearest(x: Array) -> Array:
        for axis in shrinking_first(operator):
            before, after, rest, unit = _samples(operator, axis)
            x = x.take(np.where(2 * rest >= unit, after, before), axis)
        return x

    def bilinear(x: Array) -> Array:
        x = x.astype(working, copy=False)
        for axis in shrinking_first(operator):
            before, after, rest, unit = _samples(operator, axis)
            shares = np.stack([unit - rest, rest]).reshape(2, -1, *(1,) * (3 - axis))
            shares = (shares / unit if dtype.is_float else shares).astype(working)
            x, second = x.take(before, axis), x.take(after, axis)
            x *= shares[0]
            second *= shares[1]
            x += second
        return x

    return nearest if operator.attributes["mode"] == "NEAREST" else in_fp32(operator, bilinear)
