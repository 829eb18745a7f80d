"""Implements the pools, along one axis and then the other. Padding is skipped, never stored."""

from math import prod

import numpy as np

from tosa_tools.executor.kernels.common import (
    clip,
    extremum,
    in_fp32,
    integer,
    overlap,
    require_fit,
    shrinking_first,
)
from tosa_tools.executor.kernels.registry import Kernel, kernel, usual_scratch, wide_scratch
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array, DType


def _geometry(operator: Operator, axis: int) -> tuple[int, int, int]:
    """Return the kernel size, the stride and the leading pad along an axis."""
    about = operator.attributes
    return about["kernel"][axis - 1], about["stride"][axis - 1], about["pad"][2 * axis - 2]


def window_extents(operator: Operator, axis: int) -> tuple[Array, Array]:
    """Return where each window starts and ends in the input, along an axis."""
    taps, stride, pad = _geometry(operator, axis)
    starts = np.arange(operator.output.shape[axis], dtype=np.int64) * stride - pad
    return np.maximum(starts, 0), np.minimum(starts + taps, operator.inputs[0].shape[axis])


def _pool_axis(operator: Operator, x: Array, axis: int, combine: np.ufunc, neutral: float) -> Array:
    taps, stride, pad = _geometry(operator, axis)
    count, lead = operator.output.shape[axis], (slice(None),) * axis
    out = np.full((*x.shape[:axis], count, *x.shape[axis + 1 :]), neutral, x.dtype)
    if count < taps:
        for index, (start, end) in enumerate(zip(*window_extents(operator, axis), strict=True)):
            # With `out=`, numpy 2.1 skips elements of a reversed view.
            out[*lead, index] = combine.reduce(x[*lead, start:end], axis, x.dtype)
        return out
    for tap in range(taps):
        if found := overlap(tap - pad, stride, count, x.shape[axis]):
            target = out[*lead, found[0]]
            combine(target, x[*lead, found[1]], out=target)
    return out


def _pool(operator: Operator, x: Array, combine: np.ufunc, neutral: float) -> Array:
    for axis in shrinking_first(operator):
        x = _pool_axis(operator, x, axis, combine, neutral)
    return x


@kernel("MAX_POOL2D")
def _max_pool(operator: Operator) -> Kernel:
    larger, dtype = extremum(operator), operator.output.dtype
    neutral = np.nan if larger is np.fmax else -np.inf if dtype.is_float else dtype.limits[0]
    return in_fp32(operator, lambda x: _pool(operator, x, larger, neutral))


def _counts(operator: Operator) -> Array:
    """Return how many input elements each window holds, as [height, width, 1]."""
    (top, bottom), (left, right) = window_extents(operator, 1), window_extents(operator, 2)
    return np.outer(bottom - top, right - left)[..., None]


def _require_partial_sums(operator: Operator, x: Array) -> None:
    """Check that no partial sum overflows, in the specification's order of addition.

    Only the windows that are large enough to overflow are summed.
    """
    suspect = _pool(operator, np.abs(x), np.add, 0) > DType.INT32.limits[1]
    (top, bottom), (left, right) = window_extents(operator, 1), window_extents(operator, 2)
    for row, column in np.argwhere(suspect.any((0, 3))):
        window = x[:, top[row] : bottom[row], left[column] : right[column]]
        require_fit(window.reshape(len(x), -1, x.shape[3]).cumsum(1), DType.INT32, "a partial sum")


def _average_scratch(operator: Operator) -> int:
    if operator.output.dtype.is_integer:
        return wide_scratch(operator)
    return usual_scratch(operator) + 12 * prod(operator.output.shape[1:3])


@kernel("AVG_POOL2D", scratch=_average_scratch)
def _average_pool(operator: Operator) -> Kernel:
    dtype = operator.output.dtype
    if dtype.is_float:
        return in_fp32(
            operator, lambda x: _pool(operator, x, np.add, 0) / _counts(operator).astype(np.float32)
        )
    input_zp, output_zp = integer(operator, 1), integer(operator, 2)
    may_overflow = prod(operator.attributes["kernel"]) << dtype.bits > 1 << 31

    def run(x: Array) -> Array:
        centered = np.subtract(x, input_zp, dtype=np.int64 if may_overflow else np.int32)
        if may_overflow:
            _require_partial_sums(operator, centered)
        counts = _counts(operator)
        bits = np.frexp(counts - 1)[1].astype(np.int64)
        result = _pool(operator, centered, np.add, 0) * ((((1 << 30) + 1) << bits) // counts)
        result += 1 << (29 + bits)
        result >>= 30 + bits
        result += output_zp
        return clip(result, *dtype.limits).astype(dtype.numpy)

    return run
