"""Computes matrix products through BLAS, in a float type in which integer sums stay exact."""

from typing import Any, NamedTuple

import numpy as np

from tosa_tools.executor.kernels.common import require_fit
from tosa_tools.spec.types import Array, DType

EXACT_IN_FP32 = 1 << 24
# A product that is split into more fp32 parts than this is slower than one in fp64.
_MOST_PARTS = 8


class Factor(NamedTuple):
    """Holds the type and zero point of one operand of a product."""

    dtype: DType
    zero_point: int

    def centered(self, x: Array, working: type[np.floating[Any]] = np.float32) -> Array:
        """Convert to the working type and subtract the zero point.

        Without a zero point, an array that has the working type already is not copied.
        """
        result = x.astype(working, copy=False)
        if self.zero_point:
            result -= self.zero_point
        return result

    def largest_sum(self, weights: Array, axis: int | tuple[int, ...]) -> float:
        """Return a bound on every partial sum, in any order, of this factor times the weights."""
        lowest, highest = (limit - self.zero_point for limit in self.dtype.limits)
        total = weights.sum(axis, dtype=np.float64)
        magnitude = np.abs(weights).sum(axis, dtype=np.float64)
        return float(
            (magnitude * (highest - lowest) + np.abs(total * (highest + lowest))).max() / 2
        )


class Product:
    """Multiplies by one matrix, or a batch of them. The left operand comes in the `working` type.

    An integer result is exact, but may be held as floats.
    """

    def __init__(self, matrix: Array, left: Factor, result: DType) -> None:
        self.result = result
        self.working: type[np.floating[Any]] = np.float32
        self.bound, self._parts = 0.0, [slice(None)]
        if result.is_integer:
            self.bound = left.largest_sum(matrix, -2)
            if self.bound > EXACT_IN_FP32:
                self._stay_exact(matrix, left)
        self.matrix = for_blas(matrix.astype(self.working, copy=False))
        self._may_overflow = result.is_integer and self.bound > result.limits[1]

    def _stay_exact(self, matrix: Array, left: Factor) -> None:
        depth = matrix.shape[-2]
        for count in range(int(self.bound // EXACT_IN_FP32) + 1, _MOST_PARTS + 1):
            step = -(-depth // count)
            parts = [slice(start, start + step) for start in range(0, depth, step)]
            if all(left.largest_sum(matrix[..., p, :], -2) <= EXACT_IN_FP32 for p in parts):
                self._parts = parts
                return
        self.working = np.float64

    def __call__(self, rows: Array) -> Array:
        rows = for_blas(rows)
        if self._may_overflow:
            return checked_product(rows, self.matrix, self.result)
        if len(self._parts) == 1:
            whole: Array = rows @ self.matrix
            return whole
        parts = ((rows[..., p] @ self.matrix[..., p, :]).astype(np.int32) for p in self._parts)
        total: Array = next(parts)
        for part in parts:
            total += part
        return total


def for_blas(x: Array) -> Array:
    """Copy `x` unless each matrix in it is aligned, and dense along one axis.

    numpy would otherwise use a slow loop instead of BLAS.
    """
    rows, columns = x.strides[-2:]
    if x.flags.aligned and (
        (columns == x.itemsize and rows >= x.shape[-1] * columns)
        or (rows == x.itemsize and columns >= x.shape[-2] * rows)
    ):
        return x
    return x.copy()


def checked_product(left: Array, right: Array, dtype: DType, start: Array | int = 0) -> Array:
    """Return `start + left @ right`.

    Raise if a partial sum overflows in the specification's order.
    """
    left, right = left.astype(np.float64, copy=False), right.astype(np.float64, copy=False)
    result: Array = (left @ right).astype(np.int64) + start
    starts = np.broadcast_to(start, result.shape)
    suspect = np.abs(left) @ np.abs(right) + np.abs(starts) > dtype.limits[1]
    for row in map(tuple, np.argwhere(suspect.any(-1))):
        columns = np.flatnonzero(suspect[row])
        matrix = right[row[: right.ndim - 2]]
        terms = (left[row][:, None] * matrix[:, columns]).astype(np.int64)
        sums = terms.cumsum(0) + starts[row][columns]
        require_fit(sums, dtype, "a partial sum")
        result[row][columns] = sums[-1]
    return result
