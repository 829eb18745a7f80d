"""Writes into tensors: blocks by slicing and concatenating, and rows whose indices may repeat.

A block is given as one index array per axis, and covers every combination of them, as `numpy.ix_`
does.
"""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from tosa_tools.frontend.tensors.arithmetic import add, maximum, minimum, multiply
from tosa_tools.frontend.tensors.core import Tensor, check_folded
from tosa_tools.frontend.tensors.logic import equal, where
from tosa_tools.frontend.tensors.movement import (
    concat,
    gather_rows,
    pad_axis,
    scatter_rows,
    slice_axis,
    take,
    unsqueeze,
)
from tosa_tools.frontend.tensors.ordering import (
    MOST_PAIRS,
    largest_first,
    pairs_in_order,
    positions,
)
from tosa_tools.frontend.tensors.reductions import extreme, reduce
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import Array, Shape

# The keys are the names that `reduce` takes.
COMBINE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "SUM": add,
    "PRODUCT": multiply,
    "MAX": maximum,
    "MIN": minimum,
}
_MOST_DENSE = 1 << 20


def as_block(flat: Array, shape: Shape) -> list[Array] | None:
    """Return the block that lists exactly these flat indices, in order, or None if none does.

    The indices of each axis are distinct.
    """
    if flat.size == prod(shape) and np.array_equal(flat, np.arange(flat.size)):
        return [*map(np.arange, shape)]
    axes = []
    for along in np.unravel_index(flat, shape) if shape else ():
        axes.append(along[np.sort(np.unique(along, return_index=True)[1])])
    if prod(map(len, axes)) != flat.size:
        return None
    whole = not axes or np.array_equal(np.ravel_multi_index(np.ix_(*axes), shape).ravel(), flat)
    return axes if whole else None


def read_block(x: Tensor, block: Sequence[Array]) -> Tensor:
    for axis, indices in enumerate(block):
        x = take(x, indices, axis)
    return x


def write_block(x: Tensor, block: Sequence[Array], update: Tensor, axis: int = 0) -> Tensor:
    """Return `x` with a block replaced by `update`.

    `block` holds distinct indices for each of some consecutive axes, starting at `axis`.
    """
    if not block:
        return update
    indices, size = block[0], x.shape[axis]
    if len(block) > 1:
        update = write_block(take(x, indices, axis), block[1:], update, axis + 1)
    first, last = int(indices[0]), int(indices[-1])
    step = int(indices[1]) - first if len(indices) > 1 else 1
    if step < 1 or (np.diff(indices) != step).any():
        check_folded((size,))
        sources = np.arange(size)
        sources[indices] = size + np.arange(len(indices))
        return take(concat([x, update], axis), sources, axis)
    if step > 1:
        update = _interleave(slice_axis(x, axis, first, last + 1), update, axis, step)
    before, after = slice_axis(x, axis, 0, first), slice_axis(x, axis, last + 1, None)
    return concat([before, update, after], axis)


def _interleave(x: Tensor, update: Tensor, axis: int, step: int) -> Tensor:
    """Replace the first element along the axis, the last, and every `step`th between."""
    rows = prod(update.shape[: axis + 1])
    kept = slice_axis(pad_axis(x, axis, 0, step - 1).reshape(rows, step, -1), 1, 1, None)
    joined = concat([update.reshape(rows, 1, -1), kept], 1)
    return slice_axis(joined.reshape(*with_size(x.shape, axis, -1)), axis, 0, x.shape[axis])


def update_rows(values: Tensor, indices: Tensor, updates: Tensor, combine: str | None) -> Tensor:
    """Scatter as `scatter_rows` does, but allow the int32 indices to repeat.

    Updates are reduced with `combine`. If that is None, the last update wins.
    """
    (batch, size, width), count = values.shape, indices.shape[1]
    if not updates.size:
        return values
    if count == 1 or (indices.data is not None and np.diff(np.sort(indices.data)).all()):
        if combine:
            updates = COMBINE[combine](gather_rows(values, indices), updates)
        return scatter_rows(values, indices, updates)
    if combine and indices.data is None and batch * size * count * width <= _MOST_DENSE:
        return _combine_densely(values, indices, updates, combine)
    if not combine and indices.data is None and batch * count * count <= MOST_PAIRS:
        same = equal(unsqueeze(indices, 1), unsqueeze(indices, 2))
        superseded = reduce("MAX", same & pairs_in_order(positions(count).reshape(1, -1)), [1])
    else:
        order = largest_first(~indices, count)
        indices = gather_rows(unsqueeze(indices, 2), order).reshape(batch, count)
        updates = gather_rows(updates, order)
        superseded = equal(indices, pad_axis(slice_axis(indices, 1, 1, None), 1, 0, 1, -1))
        if combine:
            totals = _running_totals(indices, updates, combine)
            updates = COMBINE[combine](gather_rows(values, indices), totals)
    # SCATTER forbids a repeated index, so each superseded update goes to a spare row of its own.
    targets = where(superseded.reshape(batch, count), positions(count) + size, indices)
    return slice_axis(scatter_rows(pad_axis(values, 1, 0, count), targets, updates), 1, 0, size)


def _combine_densely(values: Tensor, indices: Tensor, updates: Tensor, combine: str) -> Tensor:
    """Reduce the updates into the values by comparing every index with every row."""
    batch, size, _ = values.shape
    hits = equal(indices.reshape(batch, 1, -1, 1), positions(size).reshape(size, 1, 1))
    neutral = {"SUM": 0, "PRODUCT": 1}.get(combine, extreme(values.dtype, lowest=combine == "MAX"))
    if values.dtype == np.int64:  # At run time it has 32 bits.
        neutral = np.clip(neutral, -(2**31), 2**31 - 1)
    totals = reduce(combine, where(hits, unsqueeze(updates, 1), neutral), [2])
    return COMBINE[combine](values, totals.reshape(*values.shape))


def _running_totals(indices: Tensor, updates: Tensor, combine: str) -> Tensor:
    """Combine each update with those before it in its run of equal indices."""
    for level in range((indices.shape[1] - 1).bit_length()):
        same = unsqueeze(equal(indices, shift(indices, 1, 1 << level, -1)), 2)
        if same.data is not None and not same.data.any():
            break
        # Masked first, so that numbers that do not belong together cannot overflow.
        neutral = {"SUM": 0, "PRODUCT": 1}.get(combine, updates)
        earlier = where(same, shift(updates, 1, 1 << level, 0), neutral)
        updates = COMBINE[combine](updates, earlier)
    return updates


def shift(x: Tensor, axis: int, distance: int, fill: int) -> Tensor:
    """Move the elements towards the end of an axis, or the start if `distance` is negative."""
    if distance < 0:
        return pad_axis(slice_axis(x, axis, -distance, None), axis, 0, -distance, fill)
    return pad_axis(slice_axis(x, axis, 0, x.shape[axis] - distance), axis, distance, 0, fill)
