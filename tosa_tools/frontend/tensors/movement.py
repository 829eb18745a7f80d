"""Transposes, slices, joins, pads and gathers tensors of any type and rank."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from tosa_tools.frontend.errors import require
from tosa_tools.frontend.tensors.broadcasting import alike, broadcast_shape
from tosa_tools.frontend.tensors.casts import cast
from tosa_tools.frontend.tensors.core import (
    MAX_RANK,
    Operand,
    Tensor,
    builder,
    check_folded,
    check_size,
    constant,
    emit,
    full,
    wrap,
)
from tosa_tools.ir.budget import turns
from tosa_tools.ir.builder import shape_constant
from tosa_tools.ir.shuffle import Shuffle
from tosa_tools.spec.profiles import LEVEL_8K
from tosa_tools.spec.shapes import sizes_around, with_size
from tosa_tools.spec.types import Array

# Constant indices in no more runs than this become slices, which every device takes.
_MAX_RUNS = 4


def around(x: Tensor, axis: int) -> Tensor:
    """Reshape to three dimensions: [everything before the axis, the axis, everything after]."""
    return x.reshape(*sizes_around(x.shape, axis))


def along(x: Tensor, axis: int, function: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Apply a function that changes only one axis, lowering the rank first if TOSA needs that."""
    if x.rank <= MAX_RANK:
        return function(x, axis)
    result = function(around(x, axis), 1)
    return result.reshape(*with_size(x.shape, axis, result.shape[1]))


def unsqueeze(x: Tensor, axis: int) -> Tensor:
    axis %= x.rank + 1
    return x.reshape(*x.shape[:axis], 1, *x.shape[axis:])


def squeeze(x: Tensor, axis: int) -> Tensor:
    return x.reshape(*with_size(x.shape, x.axis(axis)))


def transpose(x: Tensor, perm: Sequence[int]) -> Tensor:
    require(sorted(perm) == list(range(x.rank)), f"{list(perm)} does not permute {x.rank} axes")
    if x.data is not None:
        return constant(x.data.transpose(perm))
    shape, shuffle = [x.shape[axis] for axis in perm], Shuffle.of(x.shape, perm)
    if shuffle.is_identity:
        return x.reshape(*shape)
    if x.rank > MAX_RANK:
        x, perm = x.reshape(*shuffle.shape), shuffle.perm
    return wrap(builder().transpose(x.value, perm), x.dtype).reshape(*shape)


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    perm = list(range(x.rank))
    perm.insert(x.axis(destination), perm.pop(x.axis(source)))
    return transpose(x, perm)


def crop(x: Tensor, starts: Sequence[int], sizes: Sequence[int]) -> Tensor:
    if tuple(sizes) == x.shape:
        return x
    if x.data is not None:
        return constant(x.data[tuple(slice(a, a + n) for a, n in zip(starts, sizes, strict=True))])
    if 0 in sizes:
        return full(sizes, 0, x.dtype)
    if x.rank <= MAX_RANK:
        return emit("SLICE", x, shape_constant(starts), shape_constant(sizes))
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        part = slice_axis(around(x, axis), 1, start, start + size)
        x = part.reshape(*with_size(x.shape, axis, size))
    return x


def slice_axis(x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    """Return `x[start:stop:step]` along one axis, by Python's rules."""
    axis = x.axis(axis)
    if x.data is not None:
        return constant(x.data[(*(slice(None),) * axis, slice(start, stop, step))])
    picked = range(x.shape[axis])[start:stop:step]
    if len(picked) > 1 and step < 0:
        return reverse(slice_axis(x, axis, picked[-1], picked[0] + 1, -step), axis)
    if len(picked) > 1 and step > 1:
        return _every_nth(x, axis, picked)
    starts = with_size((0,) * x.rank, axis, picked.start)
    return crop(x, starts, with_size(x.shape, axis, len(picked)))


def _every_nth(x: Tensor, axis: int, picked: range) -> Tensor:
    """Take a strided slice, by reshaping the axis into rows of one step and keeping one column."""
    span = len(picked) * picked.step
    first = max(0, min(picked.start, x.shape[axis] - span))
    rows = slice_axis(x, axis, first, first + span)
    rows = pad_axis(rows, axis, 0, span - rows.shape[axis])
    rows = rows.reshape(prod(x.shape[:axis]) * len(picked), picked.step, -1)
    column = slice_axis(rows, 1, picked.start - first, picked.start - first + 1)
    return column.reshape(*with_size(x.shape, axis, len(picked)))


def pick(x: Tensor, axis: int, index: int) -> Tensor:
    """Return the slice at one index of an axis, with that axis removed."""
    return squeeze(slice_axis(x, axis, index, index + 1 or None), axis)


def split(x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    ends = np.cumsum(sizes).tolist()
    return [
        slice_axis(x, axis, end - size, end) for size, end in zip(turns(sizes), ends, strict=True)
    ]


def reverse(x: Tensor, axis: int) -> Tensor:
    if x.data is not None:
        return constant(np.flip(x.data, axis))
    if x.shape[axis] == 1:
        return x
    return along(x, x.axis(axis), lambda part, at: emit("REVERSE", part, axis=at))


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [part for part in alike(*parts) if part.size] or [_join_constants(parts, axis)]
    first, axis = parts[0], parts[0].axis(axis)
    for part in parts:
        fits = part.rank == first.rank and with_size(part.shape, axis) == with_size(
            first.shape, axis
        )
        require(fits, f"{list(first.shape)} and {list(part.shape)} cannot join along axis {axis}")
    if len(parts) == 1:
        return first
    if all(part.data is not None for part in parts):
        return _join_constants(parts, axis)
    if first.rank > MAX_RANK:
        joined = concat([around(part, axis) for part in parts], 1)
        return joined.reshape(*with_size(first.shape, axis, joined.shape[1]))
    if len(parts) > (most := LEVEL_8K.tensor_list):
        return concat([concat(parts[i : i + most], axis) for i in range(0, len(parts), most)], axis)
    return emit("CONCAT", *parts, axis=axis)


def _join_constants(parts: Sequence[Tensor], axis: int) -> Tensor:
    check_folded([sum(part.size for part in parts)], parts[0].dtype.itemsize)
    return constant(np.concatenate([part.known("a part") for part in parts], axis))


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def pad(x: Tensor, amounts: Sequence[tuple[int, int]], fill: Operand = 0) -> Tensor:
    """Add (before, after) elements to each axis.

    `fill` is one element, and need not be constant.
    """
    x, filler = alike(x, fill)
    shape = [size + sum(pair) for size, pair in zip(x.shape, amounts, strict=True)]
    check_size(shape)
    if tuple(shape) == x.shape:
        return x
    if x.data is not None and filler.data is not None:
        check_folded(shape, x.dtype.itemsize)
        return constant(np.pad(x.data, amounts, constant_values=filler.data.reshape(())))
    if x.size and x.rank <= MAX_RANK and filler.data is not None:
        padding = shape_constant([amount for pair in amounts for amount in pair])
        return emit("PAD", x, padding, filler.reshape(1))
    for axis, pair in enumerate(amounts):
        before, after = (broadcast_to(filler.reshape(), with_size(x.shape, axis, n)) for n in pair)
        x = concat([before, x, after], axis)
    return x


def pad_axis(x: Tensor, axis: int, before: int, after: int, fill: Operand = 0) -> Tensor:
    amounts = [(0, 0)] * x.rank
    amounts[axis] = before, after
    return pad(x, amounts, fill)


def tile(x: Tensor, multiples: Sequence[int]) -> Tensor:
    shape = tuple(size * times for size, times in zip(x.shape, multiples, strict=True))
    check_size(shape)
    if shape == x.shape:
        return x
    if x.data is not None:
        check_folded(shape, x.dtype.itemsize)
        return constant(np.tile(x.data, multiples))
    if 0 in shape:
        return full(shape, 0, x.dtype)
    if x.rank <= MAX_RANK:
        return emit("TILE", x, shape_constant(multiples))
    for axis, times in enumerate(multiples):
        x = tile(around(x, axis), (1, times, 1)).reshape(*with_size(x.shape, axis, shape[axis]))
    return x


def tile_at_run_time(x: Tensor, multiples: Sequence[int]) -> Tensor:
    """Emit a TILE even for a constant, whose repetitions would otherwise enlarge the file."""
    if prod(multiples) <= 1 or not x.size:
        return tile(x, multiples)
    return wrap(builder().emit("TILE", x.value, shape_constant(multiples)), x.dtype)


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    fits = broadcast_shape(x.shape, shape) == tuple(shape)
    require(fits, f"{list(x.shape)} does not broadcast to {list(shape)}")
    if x.data is not None:
        return constant(np.broadcast_to(x.data, tuple(shape)))
    x = x.with_rank(len(shape))
    return tile(x, [wanted // size for size, wanted in zip(x.shape, shape, strict=True)])


def gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Gather as TOSA's GATHER does: [N, K, C] values at [N, W] indices give [N, W, C].

    The indices run from 0 to K - 1.
    """
    if values.data is not None and indices.data is not None:
        check_folded((*indices.shape, values.shape[2]), values.dtype.itemsize)
        return constant(np.take_along_axis(values.data, indices.data[:, :, None], 1))
    if not (values.size and indices.size):
        return full((*indices.shape, values.shape[2]), 0, values.dtype)
    if values.dtype.kind == "b":
        return cast(gather_rows(cast(values, np.int8), indices), bool)
    return emit("GATHER", values, cast(indices, np.int32))


def scatter_rows(values: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Scatter as TOSA's SCATTER does: write [N, W, C] updates into [N, K, C] values.

    The [N, W] indices must not repeat.
    """
    if not updates.size:
        return values
    if values.data is not None and indices.data is not None and updates.data is not None:
        result = values.data.copy()
        np.put_along_axis(result, indices.data[:, :, None], updates.data, 1)
        return constant(result)
    if values.dtype.kind == "b":
        return cast(scatter_rows(cast(values, np.int8), indices, cast(updates, np.int8)), bool)
    return emit("SCATTER", values, cast(indices, np.int32), updates)


def take(x: Tensor, indices: Tensor | Array, axis: int) -> Tensor:
    """Gather along an axis as `numpy.take` does. The indices must be in range and non-negative."""
    indices = indices if isinstance(indices, Tensor) else constant(indices)
    axis = x.axis(axis)
    shape = with_size(x.shape, axis, *indices.shape)
    check_size(shape)
    if x.data is not None and indices.data is not None:
        check_folded(shape, x.dtype.itemsize)
        return constant(np.take(x.data, indices.data, axis), x.dtype)
    if indices.data is not None and indices.size and (runs := _runs(indices.data.ravel())):
        return concat([slice_axis(x, axis, *run) for run in runs], axis).reshape(*shape)
    values, row = around(x, axis), cast(indices, np.int32).reshape(1, indices.size)
    return gather_rows(values, tile_at_run_time(row, (values.shape[0], 1))).reshape(*shape)


def _runs(indices: Array) -> list[tuple[int, int | None, int]]:
    """Return (start, stop, step) slices that pick these indices, or [] if that needs too many."""
    steps = np.diff(indices)
    if steps.size and steps[0] and (steps == steps[0]).all():
        stop = int(indices[-1] + np.sign(steps[0]))
        return [(int(indices[0]), stop if stop >= 0 else None, int(steps[0]))]
    breaks = np.flatnonzero(steps != 1) + 1
    if len(breaks) >= _MAX_RUNS:
        return []
    return [(int(run[0]), int(run[-1]) + 1, 1) for run in np.split(indices, breaks)]
