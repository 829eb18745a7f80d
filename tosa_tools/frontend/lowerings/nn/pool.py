"""Lowers AveragePool, MaxPool, LpPool and their global forms."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.math.powers import power
from tosa_tools.frontend.lowerings.nn.conv import convolve
from tosa_tools.frontend.lowerings.nn.pool_indices import positions_of_maxima
from tosa_tools.frontend.lowerings.nn.windows import (
    Ints,
    SlidingWindow,
    channels_first,
    channels_last,
    geometry,
    pad_explicitly,
    place_windows,
)
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.builder import zero
from tosa_tools.spec.profiles import LEVEL_8K
from tosa_tools.spec.types import Array

_MOST_SEPARATE_WINDOWS = 2048  # Each costs a few operators.
_LOWEST_FP32 = float(np.finfo(np.float32).min)


@lowering("AveragePool", note="A window that holds no element gives 0.")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    windows = place_windows(
        x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    return _average(x, windows, bool(count_include_pad))


@lowering("MaxPool", note="A window that holds no element gives the lowest finite value.")
def max_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> tuple[Tensor, Tensor | None]:
    require(storage_order in (0, 1), "storage_order must be 0 or 1")
    windows = place_windows(
        x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    indices = positions_of_maxima(x, windows, storage_order) if node.wants(1) else None
    return _maximum(x, windows), indices


@lowering("LpPool", precise=True)
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    p: float = 2,
) -> Tensor:
    require(p > 0, "p must be positive")
    windows = place_windows(
        x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode
    )
    # With all padding counted, every average has the same divisor.
    windows = [replace(window, after=max(window.overshoot, 0)) for window in windows]
    terms = power(t.absolute(x) if p % 2 else x, p)
    return power(_average(terms, windows, count_pads=True) * prod(kernel_shape), 1 / p)


@lowering("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return average_pool(x, kernel_shape=x.shape[2:])


@lowering("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return _maximum(x, place_windows(x.shape[2:], x.shape[2:]))


@lowering("GlobalLpPool", precise=True)
def global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    return lp_pool(x, kernel_shape=x.shape[2:], p=p)


def _explicit_pads(window: SlidingWindow) -> tuple[int, int]:
    """Return the (before, after) padding that needs an explicit PAD.

    TOSA's pools only take padding smaller than the kernel, and have no dilation.
    """
    native = window.dilation == 1 and max(window.before, window.overshoot) < window.kernel
    return (0, 0) if native else (window.before, max(window.overshoot, 0))


def _maximum(x: Tensor, windows: Sequence[SlidingWindow]) -> Tensor:
    amounts = [*map(_explicit_pads, windows)]
    y = _slide("MAX_POOL2D", *pad_explicitly(x, windows, amounts, t.extreme(x.dtype, lowest=True)))
    if not x.is_float or all(window.taps_inside(0, window.size).all() for window in windows):
        return y
    occupied = _outer(w.taps_inside(0, w.size) > 0 for w in windows)
    return t.where(occupied, y, max(float(ml_dtypes.finfo(x.dtype).min), _LOWEST_FP32))


def _average(x: Tensor, windows: Sequence[SlidingWindow], count_pads: bool) -> Tensor:
    """Average each window, with the divisor that ONNX defines.

    TOSA's divisor never counts the pool's own padding and always counts an explicit PAD, so a
    constant factor corrects the result.
    """
    require(x.is_float, f"it cannot average {x.dtype}")
    amounts, wanted = [], []
    for window in windows:
        before, after = (window.before, window.after) if count_pads else (0, 0)
        amounts.append(max(_explicit_pads(window), (before, min(after, max(window.overshoot, 0)))))
        wanted.append(window.taps_inside(-before, window.size + after))
    if _needs_a_convolution(windows):
        return _average_by_convolution(x, windows, wanted)
    x, fitted = pad_explicitly(x, windows, amounts, 0)
    ratios = (w.taps_inside(0, w.size) / n.clip(1) for w, n in zip(fitted, wanted, strict=True))
    dtype = x.dtype
    if dtype.itemsize == 2 and (len(windows) > 2 or any(w.dilation > 1 for w in windows)):
        x = t.cast(x, np.float32)  # So an average of averages is rounded to 16 bits only once.
    return t.cast(_slide("AVG_POOL2D", x, fitted) * _outer(ratios), dtype)


def _outer(factors: Iterable[Array]) -> Array:
    """Return the outer product of per-window factors, given as one array for each axis.

    An axis whose factors are all equal gets size 1.
    """
    varying = [f[:1] if (f == f[0]).all() else f for f in factors]
    t.check_folded([*map(len, varying)])
    return reduce(np.multiply.outer, varying)


def _needs_a_convolution(windows: Sequence[SlidingWindow]) -> bool:
    """Return whether to average by a convolution, which suits a dilated 2-D pool within level 8K.

    The alternative is two pools, and a quantised model would round between them.
    """
    fits = all(
        _is_within_level(w) and max(w.kernel * w.dilation, w.before, w.overshoot) <= LEVEL_8K.kernel
        for w in windows
    )
    return len(windows) == 2 and any(w.dilation > 1 for w in windows) and fits


def _average_by_convolution(
    x: Tensor, windows: Sequence[SlidingWindow], counts: Sequence[Array]
) -> Tensor:
    wide, channels = t.cast(x, np.float32), x.shape[1]
    ones = t.full((channels, 1, *(w.kernel for w in windows)), 1, wide.dtype)
    sums = convolve(wide, ones, t.full((channels,), 0, wide.dtype), windows, channels)
    return t.cast(sums * _outer(1 / count.clip(1) for count in counts), x.dtype)


def _slide(kind: str, x: Tensor, windows: Sequence[SlidingWindow]) -> Tensor:
    """Apply a max or average pool of any rank and dilation, using only 2-D pools.

    This works because both kinds of pool are separable by axis.
    """
    x, rest = channels_last(x), list(windows)
    if len(rest) >= 2 and all(w.dilation == 1 and _is_within_level(w) for w in rest[-2:]):
        rest, plane = rest[:-2], rest[-2:]
        pooled = _pool_2d(kind, x.reshape(-1, *x.shape[-3:]), plane)
        x = pooled.reshape(*x.shape[:-3], *pooled.shape[1:])
    for axis, window in enumerate(rest, 1):
        pooled = _pool_1d(kind, t.around(x, axis), window)
        x = pooled.reshape(*t.with_size(x.shape, axis, window.count))
    return channels_first(x)


def _is_within_level(window: SlidingWindow) -> bool:
    return window.kernel <= LEVEL_8K.kernel and window.stride <= LEVEL_8K.stride


def _pool_one_by_one(kind: str, x: Tensor, window: SlidingWindow) -> Tensor:
    """Pool each window with its own reduction, which unlike a pool has no limit on its length.

    Dilated windows must have no padding.
    """
    results = []
    for index in range(window.count):
        start = index * window.stride - window.before
        taps = t.slice_axis(x, 1, max(start, 0), start + window.span, window.dilation)
        results.append(t.reduce("MAX", taps, [1]) if kind == "MAX_POOL2D" else t.mean(taps, [1]))
    return t.concat(results, 1)


def _pool_1d(kind: str, x: Tensor, window: SlidingWindow) -> Tensor:
    outer, size, inner = x.shape
    if not _is_within_level(window) and window.count <= _MOST_SEPARATE_WINDOWS:
        return _pool_one_by_one(kind, x, window)
    if window.dilation == 1:
        return _pool_2d(kind, x.reshape(outer, 1, size, inner), [SlidingWindow(1), window])
    # In rows of `dilation` elements, the taps of a window are neighbours in one column.
    folded = t.pad_axis(x, 1, 0, -size % window.dilation).reshape(outer, -1, window.dilation, inner)
    columns = [SlidingWindow(folded.shape[1], window.kernel), SlidingWindow(window.dilation)]
    every = _pool_2d(kind, folded, columns).reshape(outer, -1, inner)
    return t.slice_axis(every, 1, 0, (window.count - 1) * window.stride + 1, window.stride)


def _pool_2d(kind: str, x: Tensor, windows: Sequence[SlidingWindow]) -> Tensor:
    if all(window.kernel == window.stride == 1 for window in windows):
        return x
    attributes: dict[str, Any] = {"kernel": tuple(w.kernel for w in windows), **geometry(windows)}
    if kind == "MAX_POOL2D":
        return t.emit(kind, x, **attributes)
    no_point = zero(t.storage_type(x.dtype))
    return t.emit(kind, x, no_point, no_point, acc_type="FP32", **attributes)
