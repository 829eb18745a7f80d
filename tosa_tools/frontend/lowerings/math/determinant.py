"""Lowers Det."""

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor

_LARGEST = 32


@lowering("Det", since=11, precise=True, note=f"Matrices of up to {_LARGEST} rows.")
def det(x: Tensor) -> Tensor:
    """Compute determinants by Gaussian elimination with partial pivoting, unrolled down to 2x2."""
    require(x.rank >= 2 and x.shape[-1] == x.shape[-2], "it needs square matrices")
    if x.shape[-1] > _LARGEST:
        raise Unsupported(f"a matrix of {x.shape[-1]} rows is too large; the most is {_LARGEST}")
    rest, product = x.reshape(-1, *x.shape[-2:]), t.constant(1, x.dtype)
    while rest.shape[1] > 2:
        pivot, rest = _eliminate(rest)
        product *= pivot
    if rest.shape[1] == 2:
        top, bottom = t.split(rest, 1, [1, 1])
        falling, rising = t.split(top * t.reverse(bottom, 2), 2, [1, 1])
        rest = falling - rising
    return (product * rest).reshape(*x.shape[:-2])


def _eliminate(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Eliminate the first column, and return the pivot and the smaller matrices that remain.

    The pivot is negated where two rows were swapped.
    """
    size = matrices.shape[1]
    numbers = t.constant(np.arange(size).reshape(size, 1), np.int32)
    heights = t.absolute(t.slice_axis(matrices, 2, 0, 1))
    chosen = t.reduce("MIN", t.where(heights < t.reduce("MAX", heights, [1]), size, numbers), [1])
    # The chosen row and the first change places.
    order = t.where(t.equal(numbers, 0), chosen, t.where(t.equal(numbers, chosen), 0, numbers))
    top, others = t.split(t.gather_rows(matrices, t.squeeze(order, 2)), 1, [1, size - 1])
    (pivot, row), (column, rest) = (t.split(part, 2, [1, size - 1]) for part in (top, others))
    rest -= column / t.where(t.equal(pivot, 0), 1, pivot) * row
    return t.where(chosen > 0, -pivot, pivot), rest
