"""Lowers the Gather operators and Compress."""

from math import prod

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.shape.indices import require_index, wrap_index
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.spec.types import Array, Shape

_INDICES = "ONNX has no result for an index out of range. The file [clamps it](limits.md#indices)."


def from_start(indices: Tensor, size: int | Array) -> Tensor:
    """Convert indices that may count from the end to non-negative int32 indices."""
    require(indices.dtype.kind == "i", f"indices are {indices.dtype}, but must be int32 or int64")
    require_index(indices, -size, size - 1, f"an index is outside an axis of size {size}")
    return wrap_index(indices, size)


def flat_indices(tuples: Tensor, shape: Shape) -> Tensor:
    """Convert index tuples along the last axis to one row of indices into a flattened `shape`."""
    rows = tuples.reshape(prod(tuples.shape[:-1]), len(shape))
    strides = np.array([prod(shape[axis + 1 :]) for axis in range(len(shape))])
    return t.reduce("SUM", from_start(rows, np.array(shape)) * strides, [1]).reshape(
        1, rows.shape[0]
    )


def covered_part(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Crop the data to the part that elementwise indices along `axis` can address."""
    require(indices.rank == data.rank, f"indices need rank {data.rank}, as the data has")
    sizes = t.with_size(indices.shape, axis, data.shape[axis])
    fits = all(size <= whole for size, whole in zip(sizes, data.shape, strict=True))
    require(fits, f"indices {list(indices.shape)} are larger than the data {list(data.shape)}")
    return t.crop(data, (0,) * data.rank, sizes)


def common_line(indices: Tensor, axis: int) -> Array | None:
    """Return the indices along `axis`, if they are constant and do not vary along other axes."""
    if indices.data is None or not indices.size:
        return None
    lines = np.moveaxis(indices.data, axis, -1).reshape(-1, indices.shape[axis])
    return np.array(lines[0]) if (lines == lines[0]).all() else None


def take_along(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    """Gather elements as `numpy.take_along_axis` does, with non-negative int32 indices."""
    if not indices.size:
        return t.full(indices.shape, 0, data.dtype)
    if (line := common_line(indices, axis)) is not None:
        return t.take(data, line, axis)
    before, _, after = t.around(data, axis).shape
    flat = t.around(indices, axis) * after + t.positions(after)
    picked = t.gather_rows(data.reshape(before, -1, 1), flat.reshape(before, -1))
    return picked.reshape(*indices.shape)


@lowering("Gather", takes_stored=True, note=_INDICES)
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return t.take_weights(data, from_start(indices, data.shape[data.axis(axis)]), axis)


@lowering("GatherElements", note=_INDICES)
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = data.axis(axis)
    covered = covered_part(data, indices, axis)
    return take_along(covered, from_start(indices, data.shape[axis]), axis)


@lowering("GatherND", note=_INDICES)
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require(0 <= batch_dims < min(data.rank, indices.rank), "batch_dims must be below both ranks")
    end, batch = batch_dims + indices.shape[-1], data.shape[:batch_dims]
    require(end <= data.rank, f"index tuples are too long for data of rank {data.rank}")
    require(indices.shape[:batch_dims] == batch, "data and indices differ in their batch sizes")
    indexed, shape = data.shape[batch_dims:end], (*indices.shape[:-1], *data.shape[end:])
    if 0 in shape:
        return t.full(shape, 0, data.dtype)
    flat = flat_indices(indices, indexed).reshape(prod(batch), -1)
    rows = data.reshape(prod(batch), prod(indexed), -1)
    if (line := common_line(flat, 1)) is None:
        return t.gather_rows(rows, flat).reshape(*shape)
    if block := t.as_block(line, indexed):
        t.check_folded((sum(batch),))
        return t.read_block(data, [*map(np.arange, batch), *block]).reshape(*shape)
    return t.take(rows, line, 1).reshape(*shape)


@lowering("Compress", note="The condition must be a constant.")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    require(condition.rank == 1, "the condition must have rank 1")
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, x.axis(axis))
    kept = t.constant(np.flatnonzero(condition.known("the condition")))
    return t.take(x, from_start(kept, x.shape[axis]), axis)
