"""Keeps the indices that a model computes in range.

One index out of range makes a whole TOSA graph unpredictable, and a device reads or writes memory
that is not the tensor's. So an index is clamped, unless it is in range for any input.
"""

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.facts import Index
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.core import workspace
from tosa_tools.spec.types import Array


def clamp_index(x: Tensor, low: int | Array, high: int | Array) -> Tensor:
    """Return int32 indices from `low` to `high`. A clamp that can have no effect is left out."""
    if x.source is None:
        return t.constant(np.clip(x.known("indices"), low, high), np.int32)
    x = t.cast(x, np.int32)
    assert x.source is not None
    proven = t.facts().any_input[x.source]
    x = t.maximum(x, low) if proven.low < np.max(low) else x
    return t.minimum(x, high) if proven.high > np.min(high) else x


def wrap_index(x: Tensor, size: int | Array) -> Tensor:
    """Return int32 indices from the start of an axis, for some that may count from its end."""
    x = x if x.source is None else t.cast(x, np.int32)
    if x.source is not None and t.facts().declared_input[x.source].low >= 0:
        return clamp_index(x, 0, size - 1)
    x = clamp_index(x, -size, size - 1)
    return t.where(x < 0, x + size, x)


def require_index(x: Tensor, low: int | Array, high: int | Array, reason: str) -> None:
    """State that ONNX defines no result unless `x` is from `low` to `high`."""
    if x.source is None:
        data = x.known("indices")
        require(((low <= data) & (data <= high)).all(), reason)
    else:
        valid = int(np.min(low)), int(np.max(high))
        t.facts().indices.append(Index(x.source, valid, workspace().is_conditional))


def checked_index(x: Tensor, highest: int, reason: str) -> Tensor:
    """Return int32 indices that ONNX requires to be from 0 to `highest`."""
    require_index(x, 0, highest, reason)
    return clamp_index(x, 0, highest)
