"""Implements reductions. They keep the reduced axes, at size 1."""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np

from tosa_tools.frontend.errors import Unsupported
from tosa_tools.frontend.tensors.casts import cast, widen
from tosa_tools.frontend.tensors.core import Tensor, constant, emit, full
from tosa_tools.frontend.tensors.movement import along, pad_axis, split

_NUMPY: dict[str, np.ufunc] = {
    "SUM": np.add,
    "PRODUCT": np.multiply,
    "MAX": np.maximum,
    "MIN": np.minimum,
}


def extreme(dtype: np.dtype[Any], *, lowest: bool) -> Any:
    """Return the lowest or the highest value of a type, which is the identity of MAX or of MIN."""
    if dtype.kind == "b":
        return not lowest
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if lowest else np.iinfo(dtype).max
    return -np.inf if lowest else np.inf


def reduce(name: str, x: Tensor, axes: Iterable[int]) -> Tensor:
    """Reduce over some axes. `name` is SUM, PRODUCT, MAX or MIN."""
    axes = sorted({x.axis(axis) for axis in axes})
    if x.data is not None:
        if not x.size and name in ("MAX", "MIN"):
            shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
            return full(shape, extreme(x.dtype, lowest=name == "MAX"), x.dtype)
        data = x.data.astype(np.float64) if x.is_float else x.data
        return constant(_NUMPY[name].reduce(data, tuple(axes), keepdims=True), x.dtype)
    if x.dtype == np.uint32:
        raise Unsupported("uint32 can be moved, but not reduced: TOSA has only signed INT32")
    kind, result = f"REDUCE_{name}", x
    if x.dtype.kind == "b":
        kind = "REDUCE_ANY" if name in ("MAX", "SUM") else "REDUCE_ALL"
    elif name in ("SUM", "PRODUCT"):
        result = _for_summing(x)
    for axis in axes:
        if kind == "REDUCE_PRODUCT" and not x.is_float:
            result = _integer_product(result, axis)
        elif result.shape[axis] > 1:
            result = along(result, axis, lambda part, at: emit(kind, part, axis=at))
    return cast(result, x.dtype)


def _for_summing(x: Tensor) -> Tensor:
    """Widen to 32 bits for a sum. TOSA accumulates fp16 in fp16, which soon loses all precision."""
    return cast(x, np.float32) if x.is_float and x.dtype.itemsize < 4 else widen(x)


def _integer_product(x: Tensor, axis: int) -> Tensor:
    while x.shape[axis] > 1:
        x = pad_axis(x, axis, 0, x.shape[axis] % 2, 1)
        first, second = split(x, axis, [x.shape[axis] // 2] * 2)
        x = first * second
    return x


def mean(x: Tensor, axes: Iterable[int]) -> Tensor:
    axes = {x.axis(axis) for axis in axes}
    total = reduce("SUM", _for_summing(x), axes)
    return cast(total / prod(x.shape[axis] for axis in axes), x.dtype)
