"""Lowers the Scatter operators and MaxUnpool."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.shape.gather import (
    common_line,
    covered_part,
    flat_indices,
    from_start,
)
from tosa_tools.frontend.lowerings.shape.indices import checked_index, wrap_index
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.spec.types import Array

# Takes the data, the updates and the reduction (None to overwrite), and returns the result.
Write = Callable[[Tensor, Tensor, str | None], Tensor]

_REDUCTIONS = {"none": None, "add": "SUM", "mul": "PRODUCT", "max": "MAX", "min": "MIN"}
_NOTE = (
    "Without a reduction, the last update of a repeated index wins. "
    "Constant indices that form a block become slices."
)


def _reduced(write: Write, data: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Call `write` with ONNX's `reduction`, in a type that is wide enough to compute it."""
    require(reduction in (*_REDUCTIONS, "mean"), f"reduction cannot be '{reduction}'")
    data, updates = t.alike(data, updates)
    dtype, combine = data.dtype, _REDUCTIONS.get(reduction, "SUM")
    if not updates.size:
        return data
    if combine is None:
        return write(data, updates, None)
    if dtype.kind == "b":
        require(reduction != "mean", "truth values have no mean")
        combine = "MAX" if combine in ("SUM", "MAX") else "MIN"
    if dtype.itemsize < 4:
        wide = np.float32 if data.is_float else np.int32
        data, updates = t.cast(data, wide), t.cast(updates, wide)
    total = write(data, updates, combine)
    if reduction == "mean":
        count = write(
            t.full(data.shape, 1, data.dtype), t.full(updates.shape, 1, data.dtype), "SUM"
        )
        mean = total / count
        total = mean if data.is_float else t.where(mean * count > total, mean - 1, mean)
    return t.cast(total, dtype)


def _write_block(
    data: Tensor, block: Sequence[Array], updates: Tensor, combine: str | None
) -> Tensor:
    updates = updates.reshape(*map(len, block), *data.shape[len(block) :])
    if combine:
        updates = t.COMBINE[combine](t.read_block(data, block), updates)
    return t.write_block(data, block, updates)


@lowering("ScatterND", note=_NOTE)
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    require(indices.rank and indices.shape[-1] <= data.rank, "index tuples do not fit the data")
    indexed, rest = data.shape[: indices.shape[-1]], data.shape[indices.shape[-1] :]
    wanted = (*indices.shape[:-1], *rest)
    require(updates.shape == wanted, f"updates {list(updates.shape)} need shape {list(wanted)}")
    flat = flat_indices(indices, indexed)

    def write(data: Tensor, updates: Tensor, combine: str | None) -> Tensor:
        if flat.data is not None and (block := t.as_block(flat.data[0], indexed)):
            return _write_block(data, block, updates, combine)
        rows, new = data.reshape(1, -1, prod(rest)), updates.reshape(1, -1, prod(rest))
        return t.update_rows(rows, flat, new, combine).reshape(*data.shape)

    return _reduced(write, data, updates, reduction)


@lowering("Scatter", "ScatterElements", note=_NOTE)
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    require(indices.shape == updates.shape, "indices and updates must have one shape")
    axis = data.axis(axis)
    covered, places = covered_part(data, indices, axis), from_start(indices, data.shape[axis])
    t.check_folded((sum(covered.shape),))
    line, corner = common_line(places, axis), [np.arange(size) for size in covered.shape]

    def write(data: Tensor, updates: Tensor, combine: str | None) -> Tensor:
        if line is not None and len(np.unique(line)) == len(line):
            return _write_block(data, [*corner[:axis], line], updates, combine)
        rows, where, new = (t.move_axis(x, axis, -1) for x in (data, places, updates))
        batch = prod(rows.shape[:-1])
        written = t.update_rows(
            rows.reshape(batch, -1, 1), where.reshape(batch, -1), new.reshape(batch, -1, 1), combine
        )
        return t.move_axis(written.reshape(*rows.shape), -1, axis)

    result = _reduced(write, covered, updates, reduction)
    return t.write_block(data, corner, result) if updates.size else data


@lowering("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    require(mode in ("linear", "circular"), f"mode cannot be '{mode}'")
    require(axis := cache.axis(axis), "axis cannot be that of the batch")
    batch, size, length = cache.shape[0], cache.shape[axis], update.shape[axis]
    fits = t.with_size(update.shape, axis, size) == cache.shape and length <= size
    require(fits, f"the update {list(update.shape)} does not fit the cache {list(cache.shape)}")
    starts = t.full((batch,), 0, np.int64) if write_indices is None else write_indices
    require(starts.shape == (batch,), f"write_indices needs shape [{batch}]")
    if not update.size:
        return cache
    # The start is kept in range, and not each place, since no place may be written twice.
    if mode == "circular":
        starts = starts if starts.source is None else t.cast(starts, np.int32)
        first = wrap_index(starts - starts / size * size, size)
    else:
        first = checked_index(starts, size - length, "write_indices do not fit the cache")
    places = first.reshape(batch, 1) + t.positions(length)
    if mode == "circular":
        places = t.where(places < size, places, places - size)
    if (line := common_line(places, 1)) is not None:
        return t.write_block(cache, [line], update, axis)
    rows = t.around(cache, axis)
    places = t.tile_at_run_time(places, (1, rows.shape[0] // batch)).reshape(-1, length)
    return t.scatter_rows(rows, places, t.around(update, axis)).reshape(*cache.shape)


@lowering(
    "MaxUnpool", note="Indices count within `output_shape` if it is given, as in onnxruntime."
)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    spatial = x.rank - 2
    pads, strides = pads or (0,) * 2 * spatial, strides or (1,) * spatial
    fits = len(kernel_shape) == len(strides) == spatial and len(pads) == 2 * spatial
    require(fits, f"kernel_shape, strides and pads must describe {spatial} axes")
    require(indices.shape == x.shape, "X and I must have one shape")
    shape = list(x.shape[:2])
    for axis, size in enumerate(x.shape[2:]):
        shape.append((size - 1) * strides[axis] + kernel_shape[axis] - sum(pads[axis::spatial]))
    shape = shape if output_shape is None else output_shape.integers("output_shape")
    require(min(shape) >= 0, f"the output cannot have shape {shape}")
    t.check_size(shape)
    zeros = t.tile_at_run_time(t.full((1, 1, 1), 0, x.dtype), (1, prod(shape), 1))
    places = from_start(indices, prod(shape)).reshape(1, x.size)
    return t.update_rows(zeros, places, x.reshape(1, x.size, 1), None).reshape(*shape)
