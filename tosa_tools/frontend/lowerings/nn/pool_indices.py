"""Computes MaxPool's Indices output. TOSA's pools give no indices, so each window is gathered."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.lowerings.nn.windows import SlidingWindow
from tosa_tools.frontend.tensors import Tensor

_NO_INDEX = 2**31 - 1


def positions_of_maxima(x: Tensor, windows: Sequence[SlidingWindow], storage_order: int) -> Tensor:
    """Return the flat index of the maximum in each window.

    Among equal maxima the first in row-major order wins, which is the one with the lowest index.
    """
    sizes, planes = x.shape[2:], x.shape[0] * x.shape[1]
    best = t.widen(x).reshape(planes, *sizes)
    index = t.positions(prod(sizes)).reshape(1, *sizes)
    occupied = np.array(True)
    for axis, window in enumerate(windows, 1):
        taps = window.taps()
        inside = (taps >= 0) & (taps < window.size)
        # A tap in the padding reads one of its window's real elements again.
        substitute = np.take_along_axis(taps, inside.argmax(1)[:, None], 1)
        taps = np.where(inside, taps, substitute).clip(0, window.size - 1)
        values = t.take(best, taps, axis)
        best = t.reduce("MAX", values, [axis + 1])
        wins = t.equal(values, best) | t.is_nan(values) if x.is_float else t.equal(values, best)
        index = t.reduce("MIN", t.where(wins, t.take(index, taps, axis), _NO_INDEX), [axis + 1])
        best, index = t.squeeze(best, axis + 1), t.squeeze(index, axis + 1)
        occupied = np.logical_and.outer(occupied, inside.any(1))
    if storage_order:
        column_major = np.arange(prod(sizes)).reshape(sizes[::-1]).T.ravel()
        index = t.take(t.constant(column_major, np.int32), index, 0)
    index += (t.positions(planes) * prod(sizes)).reshape(-1, *(1,) * len(sizes))
    return t.cast(t.where(occupied, index, -1), np.int64).reshape(*x.shape[:2], *index.shape[1:])
