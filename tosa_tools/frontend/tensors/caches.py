"""Gives a cache that grows with each step a fixed length, by dropping its oldest entries."""

import numpy as np

from tosa_tools.frontend.tensors.core import Tensor
from tosa_tools.frontend.tensors.tracing import MOST_TRACED, ElementTracer
from tosa_tools.ir.provenance import CacheWindow


def find_window(past: Tensor, present: Tensor) -> CacheWindow | None:
    """Return the newest part of `present`, if that is `past` with more entries at one end."""
    if past.rank != present.rank or past.dtype != present.dtype or present.source is None:
        return None
    axes = [axis for axis in range(past.rank) if past.shape[axis] != present.shape[axis]]
    if len(axes) != 1 or (growth := present.shape[axes[0]] - past.shape[axes[0]]) < 0:
        return None
    if present.size > MOST_TRACED:
        return None
    axis, length = axes[0], past.shape[axes[0]]
    tracer = ElementTracer(transparent=("CAST", "DEQUANTIZE", "QUANTIZE"))
    old, new = (np.moveaxis(tracer.ids(x), axis, 0) for x in (past, present))
    if np.array_equal(new[:length], old):
        return CacheWindow(axis, growth)
    return CacheWindow(axis, 0) if np.array_equal(new[growth:], old) else None
