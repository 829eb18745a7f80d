"""Implements the matrix product."""

from collections.abc import Callable
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from tosa_tools.frontend.errors import require
from tosa_tools.frontend.tensors.broadcasting import alike, broadcast_shape
from tosa_tools.frontend.tensors.casts import cast
from tosa_tools.frontend.tensors.core import (
    Tensor,
    check_folded,
    check_size,
    constant,
    emit,
    full,
    overloads,
    storage_type,
)
from tosa_tools.frontend.tensors.movement import broadcast_to, squeeze, unsqueeze
from tosa_tools.frontend.tensors.reductions import reduce
from tosa_tools.ir.budget import budget
from tosa_tools.ir.builder import zero


@overloads("@")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply matrices, with the broadcasting and the vector rules of `numpy.matmul`."""
    a, b = alike(a, b)
    require(a.rank and b.rank, "a matrix product cannot take a scalar")
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, 1)), -1)
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, 0), b), -2)
    if a.data is not None and b.data is not None:
        shape = (*broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        check_folded(shape, a.dtype.itemsize)
        budget().count_terms(prod(shape) * a.shape[-1])
        return constant(a.data @ b.data, a.dtype)
    return _in_batches(a, b, a.dtype, _batched)


def integer_matmul(a: Tensor, b: Tensor, a_zero: int, b_zero: int) -> Tensor:
    """Multiply int8 matrices after subtracting their zero points, and accumulate in int32."""
    points = constant([a_zero], np.int8), constant([b_zero], np.int8)
    return _in_batches(a, b, np.int32, lambda *pair: emit("MATMUL", *pair, *points, dtype=np.int32))


def _in_batches(a: Tensor, b: Tensor, dtype: DTypeLike, multiply: Callable[..., Tensor]) -> Tensor:
    """Broadcast the batch axes, and call `multiply` with the rank-3 operands that MATMUL takes."""
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    require(b.shape[-2] == inner, f"{list(a.shape)} and {list(b.shape)} cannot be multiplied")
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    shape = (*batch, rows, columns)
    check_size(shape)
    if not (a.size and b.size):
        return full(shape, 0, dtype)
    if prod(b.shape[:-2]) == 1:  # One matrix serves every batch, so the batches become rows.
        a, b = a.reshape(1, -1, inner), b.reshape(1, inner, columns)
    else:
        a = broadcast_to(a, (*batch, rows, inner)).reshape(-1, rows, inner)
        b = broadcast_to(b, (*batch, inner, columns)).reshape(-1, inner, columns)
    return multiply(a, b).reshape(*shape)


def _batched(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_float:  # MATMUL takes no INT32.
        return reduce("SUM", unsqueeze(a, 3) * unsqueeze(b, 1), [2])
    no_point = zero(storage_type(a.dtype))
    summed_as = np.float32 if a.dtype.itemsize < 4 else a.dtype
    return cast(emit("MATMUL", a, b, no_point, no_point, dtype=summed_as), a.dtype)
