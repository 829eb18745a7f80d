"""Finds the largest elements, and sorts. Among equal elements, the lower index comes first."""

import numpy as np

from tosa_tools.frontend.tensors.casts import cast, widen
from tosa_tools.frontend.tensors.core import (
    MAX_RANK,
    Tensor,
    check_folded,
    constant,
    emit,
    storage_type,
)
from tosa_tools.frontend.tensors.logic import equal, where
from tosa_tools.frontend.tensors.movement import (
    around,
    concat,
    gather_rows,
    pad_axis,
    reverse,
    scatter_rows,
    slice_axis,
    split,
    tile_at_run_time,
)
from tosa_tools.frontend.tensors.reductions import extreme, reduce
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import DType

# Comparing all pairs takes few operators, but memory that grows with the square.
MOST_PAIRS = 1 << 24
_SHORT_ROW = 64


def positions(count: int) -> Tensor:
    """Return the int32 constant 0, 1, ..., count - 1."""
    check_folded((count,))
    return constant(np.arange(count, dtype=np.int32))


def argmax(x: Tensor, axis: int) -> Tensor:
    """Return the int32 index of the maximum, keeping the axis at size 1. NaN counts as largest."""
    shape = with_size(x.shape, axis, 1)
    if x.data is not None:
        return constant(np.argmax(x.data, axis, keepdims=True), np.int32)
    if x.shape[axis] == 1:
        return constant(np.zeros(shape, np.int32))
    if storage_type(x.dtype) is DType.INT32:  # ARGMAX takes no INT32.
        x = equal(x, reduce("MAX", x, [axis]))
    if x.dtype.kind == "b":
        x = cast(x, np.int8)
    if x.rank > MAX_RANK:
        x, axis = around(x, axis), 1
    return emit("ARGMAX", x, dtype=np.int32, axis=axis).reshape(*shape)


def largest_first(keys: Tensor, count: int) -> Tensor:
    """Return the int32 positions of the `count` largest keys in each row, largest first.

    `keys` is a matrix that holds no NaN.
    """
    rows, size = keys.shape
    if keys.data is not None:
        rising = np.argsort(keys.data[:, ::-1], 1, kind="stable")
        return constant(size - 1 - rising[:, ::-1][:, :count], np.int32)
    if count == 1:
        return argmax(keys, 1)
    keys, group = widen(keys), max(_SHORT_ROW // count, 4)
    if size <= group * count:
        return _sorted_places(keys, positions(size).reshape(1, size), count)
    # The largest elements all lie in the groups that have the largest maxima.
    groups = pad_axis(keys, 1, 0, -size % group, _lowest(keys))
    groups = groups.reshape(rows, -1, group)
    best = largest_first(reduce("MAX", groups, [2]).reshape(rows, -1), count)
    places = best.reshape(rows, count, 1) * group + positions(group)
    candidates = gather_rows(groups, best).reshape(rows, -1)
    return _sorted_places(candidates, places.reshape(rows, -1), count)


def _lowest(keys: Tensor) -> float:
    return -np.inf if keys.is_float else -(2**31)


def _sorted_places(keys: Tensor, places: Tensor, count: int) -> Tensor:
    """Return the `places` of the `count` largest keys in each row, largest first.

    The places are distinct, and break ties. They have one row, or as many rows as `keys`.
    """
    rows, size = keys.shape
    if rows * size * size > MOST_PAIRS:
        return slice_axis(_bitonic_sort(keys, places), 1, 0, count)
    own, other = keys.reshape(rows, size, 1), keys.reshape(rows, 1, size)
    beaten = where(pairs_in_order(places), other >= own, other > own)
    ranks = reduce("SUM", cast(beaten, np.int32), [2])
    column = tile_at_run_time(places, (rows // places.shape[0], 1)).reshape(rows, size, 1)
    ordered = scatter_rows(column, ranks.reshape(rows, size), column)
    return slice_axis(ordered, 1, 0, count).reshape(rows, count)


def pairs_in_order(places: Tensor) -> Tensor:
    """Compare all pairs in [N, W]: the result at [n, i, j] is places[n, i] > places[n, j]."""
    rows, size = places.shape
    column = places.reshape(rows, size, 1)
    if places.data is not None and size > _SHORT_ROW:  # Keeps a large triangle out of the file.
        column = tile_at_run_time(column, (1, 1, size))
    return column > places.reshape(rows, 1, size)


def _bitonic_sort(keys: Tensor, places: Tensor) -> Tensor:
    """Sort `places` by descending key, with Batcher's bitonic network.

    Memory stays linear, and the number of operators grows with log(size) squared.
    """
    rows, size = keys.shape
    levels = (size - 1).bit_length()
    extra = (1 << levels) - size
    places = tile_at_run_time(places, (rows // places.shape[0], 1))
    keys = pad_axis(keys, 1, 0, extra, _lowest(keys))
    places = pad_axis(places, 1, 0, extra, extreme(places.dtype, lowest=False))
    for level in range(levels):
        for stage in range(level, -1, -1):
            keys, places = _exchange(keys, places, 1 << stage, mirrored=stage == level)
    return places.reshape(rows, -1)


def _exchange(keys: Tensor, places: Tensor, half: int, *, mirrored: bool) -> tuple[Tensor, Tensor]:
    """Compare and swap pairs, so that the larger key goes into the first half of its block."""
    a, b = split(keys.reshape(-1, 2 * half), 1, [half, half])
    at_a, at_b = split(places.reshape(-1, 2 * half), 1, [half, half])
    if mirrored:  # Both halves are sorted, and one falling after one rising is bitonic.
        b, at_b = reverse(b, 1), reverse(at_b, 1)
    stays = where(at_b > at_a, a >= b, a > b)
    return (
        concat([where(stays, a, b), where(stays, b, a)], 1),
        concat([where(stays, at_a, at_b), where(stays, at_b, at_a)], 1),
    )
