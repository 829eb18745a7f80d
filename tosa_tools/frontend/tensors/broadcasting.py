"""Applies an elementwise operator with numpy's broadcasting, at any rank."""

from collections.abc import Callable, Sequence
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tosa_tools.frontend.errors import Malformed
from tosa_tools.frontend.tensors.core import (
    MAX_RANK,
    Operand,
    Tensor,
    check_folded,
    check_size,
    constant,
    emit,
    full,
)
from tosa_tools.ir.graph import Value
from tosa_tools.spec.types import Shape


def alike(*operands: Operand) -> list[Tensor]:
    """Return the operands as tensors of one type. Numbers and arrays take the tensors' type."""
    dtypes = [item.dtype for item in operands if isinstance(item, Tensor)]
    if any(dtype != dtypes[0] for dtype in dtypes):
        raise Malformed(f"operands must have one type, but are {', '.join(map(str, dtypes))}")
    return [item if isinstance(item, Tensor) else constant(item, dtypes[0]) for item in operands]


def broadcast_shape(*shapes: Sequence[int]) -> Shape:
    if all(shape == shapes[0] for shape in shapes):
        return tuple(shapes[0])
    try:
        result = np.broadcast_shapes(*map(tuple, shapes))
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise Malformed(f"shapes {listed} do not broadcast") from None
    check_size(result)
    return result


def saturated(x: Tensor, *, below: bool = True, above: bool = True) -> Tensor:
    """Saturate a 64-bit constant to the 32-bit range, on the sides where only its order matters."""
    if x.data is None or x.dtype not in (np.int64, np.float64):
        return x
    if x.is_float:
        narrowed = x.data.astype(np.float32)
        is_beyond = np.isinf(narrowed)
    else:
        narrowed = x.data.clip(-(2**31), 2**31 - 1)
        is_beyond = narrowed != x.data
    is_saturated = is_beyond & np.where(x.data < 0, below, above)
    return constant(np.where(is_saturated, narrowed, x.data), x.dtype)


def elementwise(
    kind: str,
    exact: Callable[..., Any] | None,
    operands: Sequence[Tensor],
    *settings: Value,
    dtype: DTypeLike | None = None,
    **attributes: Any,
) -> Tensor:
    """Emit an elementwise operator, broadcasting its operands.

    If `exact` is given and all operands are constants, it computes the result instead, in their
    ONNX types. `settings` are further inputs that do not broadcast, such as MUL's shift.
    """
    dtype = operands[-1].dtype if dtype is None else dtype
    shape = broadcast_shape(*(x.shape for x in operands))
    if 0 in shape:
        return full(shape, 0, dtype)
    if exact and all(x.data is not None for x in operands):
        check_folded(shape, np.dtype(dtype).itemsize)
        return constant(exact(*(x.data for x in operands)), dtype)
    operands = _compact([x.with_rank(len(shape)) for x in operands], shape)
    if len(shape) > MAX_RANK:
        operands = _merge_axes(operands, shape)
    return emit(kind, *operands, *settings, dtype=dtype, **attributes).reshape(*shape)


def _compact(operands: list[Tensor], shape: Shape) -> list[Tensor]:
    """Undo the broadcasting of constants, where the other operands give the shape anyway."""
    for index, x in enumerate(operands):
        if x.data is not None and x.size > 1 and 0 in x.data.strides:
            kept = tuple(slice(None if stride else 1) for stride in x.data.strides)
            trial = [*operands[:index], constant(x.data[kept]), *operands[index + 1 :]]
            if broadcast_shape(*(other.shape for other in trial)) == shape:
                operands = trial
    return operands


def _merge_axes(operands: list[Tensor], shape: Shape) -> list[Tensor]:
    """Join neighbouring axes that broadcast in the same way."""
    axes = (axis for axis, size in enumerate(shape) if size > 1)
    runs = [list(run) for _, run in groupby(axes, lambda i: [x.shape[i] > 1 for x in operands])]
    return [x.reshape(*(prod(x.shape[axis] for axis in run) for run in runs)) for x in operands]
