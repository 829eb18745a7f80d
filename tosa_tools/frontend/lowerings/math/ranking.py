"""Lowers ArgMax, ArgMin, Hardmax and TopK."""

from math import inf, prod

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.shape.gather import take_along
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor

_TOP_K = "K must be a constant. A NaN ranks as infinity. The result is always sorted."


def _order_reversed(x: Tensor) -> Tensor:
    """Map the values so that their order is reversed.

    Integers are inverted bitwise, which unlike negation cannot overflow.
    """
    return -x if x.is_float else ~x


@lowering("ArgMax", "ArgMin", note="A NaN wins, as in numpy.")
def arg_extreme(
    node: Node, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    axis = x.axis(axis)
    require(x.shape[axis], f"axis {axis} is empty")
    keys = x if node.op_type == "ArgMax" else _order_reversed(x)
    if select_last_index:
        found = x.shape[axis] - 1 - t.argmax(t.reverse(keys, axis), axis)
    else:
        found = t.argmax(keys, axis)
    return t.cast(found if keepdims else t.squeeze(found, axis), np.int64)


@lowering("Hardmax")
def hardmax_of_rows(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = x.axis(axis)
    return hardmax(x.reshape(prod(x.shape[:axis]), prod(x.shape[axis:]))).reshape(*x.shape)


@lowering("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axis = x.axis(axis)
    if not x.size:
        return x
    places = t.positions(x.shape[axis]).reshape(-1, *(1,) * (x.rank - 1 - axis))
    return t.cast(t.equal(t.argmax(x, axis), places), x.dtype)


@lowering("TopK")
def top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    return top_k(x, t.constant(k), axis=axis)


@lowering("TopK", since=10, note=_TOP_K)
def top_k(
    x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """Lower TopK.

    The result is always sorted, which is valid because `sorted=0` allows any order.
    """
    axis, count = x.axis(axis), k.item("K")
    require(0 <= count <= x.shape[axis], f"K is {count}, but the axis has size {x.shape[axis]}")
    if 0 in (shape := t.with_size(x.shape, axis, count)):
        return t.full(shape, 0, x.dtype), t.full(shape, 0, np.int64)
    moved = t.move_axis(x, axis, -1)
    rows = moved.reshape(-1, x.shape[axis])
    keys = t.where(t.equal(rows, rows), rows, inf) if x.is_float else rows
    places = t.largest_first(keys if largest else _order_reversed(keys), count)
    values, indices = (
        t.move_axis(found.reshape(*moved.shape[:-1], count), -1, axis)
        for found in (take_along(rows, places, 1), places)
    )
    return values, t.cast(indices, np.int64)
