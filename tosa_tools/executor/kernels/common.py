"""Provides the helpers that several families of kernels share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tosa_tools.executor.kernels.registry import Kernel, unpredictable
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array, DType

NARROW_FLOATS = frozenset({DType.FP16, DType.BF16, DType.FP8E4M3, DType.FP8E5M2})
# Kernels that make many passes work on pieces of this many elements, which stay in the cache.
PIECE = 1 << 15


def integer(operator: Operator, index: int) -> int:
    """Return the value of a one-element constant operand, such as a zero point or a shift."""
    return int(operator.setting(index)[0])


def integers(operator: Operator, index: int) -> list[int]:
    return list(operator.setting(index).tolist())


def in_fp32(operator: Operator, compute: Kernel) -> Kernel:
    """Wrap `compute` so that narrow floats are widened to fp32, and the result is rounded once."""
    if operator.inputs[0].dtype not in NARROW_FLOATS:
        return compute
    result = operator.output.dtype.numpy
    return lambda *arrays: compute(*(x.astype(np.float32) for x in arrays)).astype(result)


def extremum(operator: Operator, largest: bool = True) -> np.ufunc:
    """Return the maximum or minimum ufunc that treats NaN as the operator's `nan_mode` says."""
    if operator.attributes["nan_mode"] == "IGNORE" and operator.inputs[0].dtype.is_float:
        return np.fmax if largest else np.fmin
    return np.maximum if largest else np.minimum


def magnitude(x: Array) -> int:
    """Return the largest absolute value of integers. `np.abs` would wrap at the lowest one."""
    return max(-int(x.min()), int(x.max()))


def require_within(values: Array, lowest: int, highest: int, what: str) -> None:
    for found in (values.min(), values.max()):
        if not lowest <= found <= highest:
            raise unpredictable(f"{what} is {found}, but must be from {lowest} to {highest}")


def require_fit(values: Array, dtype: DType, what: str) -> None:
    lowest, highest = dtype.limits
    for found in (values.min(), values.max()):
        if not lowest <= found <= highest:
            raise unpredictable(f"{what} is {found}, which overflows {dtype}")


def in_pieces(compute: Callable[[Array], Array], result: np.dtype[Any], width: int = 1) -> Kernel:
    """Wrap an elementwise function so that it runs on a few rows of `width` elements at a time."""
    step = max(1, PIECE // width)

    def run(x: Array) -> Array:
        if x.size <= PIECE:
            return compute(x).astype(result, copy=False)
        rows = x.reshape(-1, width) if width > 1 else x.reshape(-1)
        out = np.empty(rows.shape, result)
        for start in range(0, len(rows), step):
            out[start : start + step] = compute(rows[start : start + step])
        return out.reshape(x.shape)

    return run


def clip(x: Array, lowest: Any, highest: Any) -> Array:
    """Clip in place. Bounds of the array's own type keep numpy on its fast path."""
    scalar = x.dtype.type
    return x.clip(scalar(lowest), scalar(highest), out=x)


def overlap(offset: int, stride: int, count: int, size: int) -> tuple[slice, slice] | None:
    """Find each i below `count` whose position `offset + i * stride` lies in `range(size)`.

    Return a slice of those i and a slice of their positions, or None if there are none.
    """
    first, last = max(0, -(offset // stride)), min(count - 1, (size - 1 - offset) // stride)
    if first > last:
        return None
    positions = slice(offset + first * stride, offset + last * stride + 1, stride)
    return slice(first, last + 1), positions


def shrinking_first(operator: Operator) -> tuple[int, int]:
    """Order the two spatial axes so that the intermediate result is the smaller one."""
    before, after = operator.inputs[0].shape, operator.output.shape
    return (1, 2) if after[1] * before[2] <= before[1] * after[2] else (2, 1)
