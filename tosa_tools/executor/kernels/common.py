"""What several families of kernels share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tosa_tools.executor.kernels.registry import Kernel, unpredictable
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array, DType

NARROW_FLOATS = frozenset({DType.FP16, DType.BF16, DType.FP8E4M3, DType.FP8E5M2})
# Kernels of many passes work on pieces of this many elements, which stay in the cache.
PIECE = 1 << 15


def integer(operator: Operator, index: int) -> int:
    """A zero point or a shift."""
    return int(operator.setting(index)[0])


def integers(operator: Operator, index: int) -> list[int]:
    return list(operator.setting(index).tolist())


def in_fp32(operator: Operator, compute: Kernel) -> Kernel:
    """`compute`, with narrow floats widened before it and the result rounded once after it."""
    if operator.inputs[0].dtype not in NARROW_FLOATS:
        return compute
    result = operator.output.dtype.numpy
    return lambda *arrays: compute(*(x.astype(np.float32) for x in arrays)).astype(result)


def extremum(operator: Operator, largest: bool = True) -> np.ufunc:
    """The maximum or minimum that treats NaN as the operator's `nan_mode` says."""
    if operator.attributes["nan_mode"] == "IGNORE" and operator.inputs[0].dtype.is_float:
        return np.fmax if largest else np.fmin
    return np.maximum if largest else np.minimum


def magnitude(x: Array) -> int:
    """The largest absolute value of some integers. `np.abs` would wrap at the lowest one."""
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
    """An elementwise function, applied to a few rows of `width` elements at a time."""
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
    """Those i below `count` whose position `offset + i * stride` is below `size` and not negative.

    Returns them and their positions, or None if there are none.
    """
    first, last = max(0, -(offset // stride)), min(count - 1, (size - 1 - offset) // stride)
    if first > last:
        return None
    positions = slice(offset + first * stride, offset + last * stride + 1, stride)
    return slice(first, last + 1), positions


def shrinking_first(operator: Operator) -> tuple[int, int]:
    """The order of the two spatial axes in which the halfway result is smaller."""
    before, after = operator.inputs[0].shape, operator.output.shape
    return (1, 2) if after[1] * before[2] <= before[1] * after[2] else (2, 1)
