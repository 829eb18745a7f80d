"""The Gather family."""

import numpy as np

from tosa_tools.converter import tensors as t
from tosa_tools.converter.refusal import require
from tosa_tools.converter.registry import lowering
from tosa_tools.converter.tensors import Tensor


def from_start(indices: Tensor, size: int) -> Tensor:
    """Indices that may count from the end, as int32 that count from the start."""
    require(indices.dtype.kind == "i", f"indices are {indices.dtype}, but must be int32 or int64")
    if indices.data is not None:
        inside = ((-size <= indices.data) & (indices.data < size)).all()
        require(inside, f"an index is outside an axis of size {size}")
    indices = t.cast(indices, np.int32)
    return t.where(indices < 0, indices + size, indices)


@lowering("Gather")
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return t.take(data, from_start(indices, data.shape[data.axis(axis)]), axis)
