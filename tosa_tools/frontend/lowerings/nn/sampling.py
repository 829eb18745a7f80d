"""Lowers GridSample, AffineGrid, RoiAlign and DeformConv.

The sampling positions may be known only at run time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.math.arithmetic import round_
from tosa_tools.frontend.lowerings.nn.conv import check_filter
from tosa_tools.frontend.lowerings.nn.windows import (
    Ints,
    channels_first,
    channels_last,
    place_windows,
)
from tosa_tools.frontend.lowerings.shape.indices import clamp_index
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor

_CUBIC = -0.75


@dataclass(frozen=True)
class _Taps:
    """Holds the input positions and weights that each sample reads along one axis.

    Both tensors have the shape of the samples, plus a last axis for the taps.
    """

    positions: Tensor  # Whole numbers, as floats.
    weights: Tensor


def _taps(places: Tensor, mode: str) -> _Taps:
    places = t.unsqueeze(places, -1)
    if mode == "nearest":
        return _Taps(round_(places), t.full(places.shape, 1, places.dtype))
    positions = t.apply("FLOOR", places) + (np.arange(2) if mode == "linear" else np.arange(-1, 3))
    distance = t.absolute(places - positions)
    if mode == "linear":
        return _Taps(positions, 1 - distance)
    # Keys' kernel has one cubic for the two inner taps, and another for the two outer ones.
    inner, outer = (_CUBIC + 2, -_CUBIC - 3, 0, 1), np.multiply(_CUBIC, (1, -5, 8, -4))
    cube, square, linear, constant = np.array([outer, inner, inner, outer]).T
    return _Taps(positions, ((distance * cube + square) * distance + linear) * distance + constant)


def _index(positions: Tensor, size: int) -> Tensor:
    """Convert positions to int32 indices, clamped to the axis.

    NaN, which TOSA cannot cast, becomes 0.
    """
    inside = t.where(positions > 0, t.minimum(positions, size - 1), 0)
    return t.cast(t.apply("FLOOR", inside), np.int32)


def _pixels(image: Tensor, index: Tensor) -> Tensor:
    """Gather rows. Positions that are quantised or narrowed to FP16 may round past the image."""
    return t.gather_rows(image, clamp_index(index, 0, image.shape[1] - 1))


def _weighted_corners(image: Tensor, axes: Sequence[_Taps]) -> Tensor:
    """Gather the pixels around each sample, and multiply them by their weights.

    The image is channels-last, and the taps are [N, samples, taps]. The result is [N, samples,
    corners, channels].
    """
    index, weights = _index(axes[0].positions, image.shape[1]), axes[0].weights
    batch, places, channels = *index.shape[:2], image.shape[-1]
    for taps, size in zip(axes[1:], image.shape[2:-1], strict=True):
        index = t.unsqueeze(index * size, 3) + t.unsqueeze(_index(taps.positions, size), 2)
        weights = t.unsqueeze(weights, 3) * t.unsqueeze(taps.weights, 2)
        index, weights = index.reshape(batch, places, -1), weights.reshape(batch, places, -1)
    corners = _pixels(image.reshape(batch, -1, channels), index.reshape(batch, -1))
    return corners.reshape(*index.shape, channels) * t.unsqueeze(weights, 3)


def _among_zeros(image: Tensor, axes: Sequence[_Taps]) -> Tensor:
    """Apply `_weighted_corners` with zeros outside the image, by clamping to a border of zeros."""
    framed = t.pad(image, [(0, 0), *[(1, 1)] * len(axes), (0, 0)])
    return _weighted_corners(framed, [_Taps(taps.positions + 1, taps.weights) for taps in axes])


def _reflected(taps: _Taps, size: int, align_corners: int) -> _Taps:
    """Reflect the positions that lie outside the axis back into it."""
    period, mirror = (
        (max(2 * size - 2, 1), 2 * size - 2) if align_corners else (2 * size, 2 * size - 1)
    )
    rest = taps.positions - t.apply("FLOOR", (taps.positions + 0.5) / period) * period
    return _Taps(t.minimum(rest, mirror - rest), taps.weights)


@lowering("GridSample", since=16, precise=True, note="Integer images need `mode=nearest`.")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    mode, sizes = mode.removeprefix("bi"), x.shape[2:]
    require(mode in ("nearest", "linear", "cubic"), f"mode cannot be '{mode}'")
    require(
        padding_mode in ("zeros", "border", "reflection"),
        f"padding_mode cannot be '{padding_mode}'",
    )
    fits = grid.rank == x.rank and (grid.shape[0], grid.shape[-1]) == (x.shape[0], len(sizes))
    require(fits, f"a grid of shape {list(grid.shape)} does not fit {list(x.shape)}")
    if not x.is_float and mode != "nearest":
        raise Unsupported(f"ONNX does not say how this interpolation of {x.dtype} rounds")
    shifted, axes = t.cast(grid, np.float32).reshape(x.shape[0], -1, len(sizes)) + 1, []
    for axis, size in enumerate(sizes):
        along = t.pick(shifted, 2, len(sizes) - 1 - axis)  # The grid lists x before y.
        places = along * ((size - 1) / 2) if align_corners else along * (size / 2) - 0.5
        taps = _taps(places, mode)
        taps = _Taps(taps.positions, t.cast(taps.weights, x.dtype))
        axes.append(_reflected(taps, size, align_corners) if padding_mode == "reflection" else taps)
    read = _among_zeros if padding_mode == "zeros" else _weighted_corners
    y = t.reduce("SUM", read(channels_last(x), axes), [2])
    return channels_first(y.reshape(*grid.shape[:-1], x.shape[1]))


@lowering("AffineGrid", since=20, precise=True)
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    batch, _, *sizes = size.integers("size")
    rank = len(sizes)
    require(theta.shape == (batch, rank, rank + 1), f"theta must be {[batch, rank, rank + 1]}")
    t.check_size((batch, *sizes, rank))
    # A sum of one term for each axis, so no constant is as large as the grid.
    grid = t.pick(theta, 2, rank).reshape(batch, *(1,) * rank, rank)
    for axis, count in enumerate(sizes):
        t.check_folded((count,))
        limit = 1 if align_corners else 1 - 1 / count
        steps = np.linspace(-limit, limit, count).reshape(count, *(1,) * (rank - axis))
        grid += t.pick(theta, 2, rank - 1 - axis).reshape(batch, *(1,) * rank, rank) * steps
    return grid


@lowering("RoiAlign", since=10, precise=True, note="`sampling_ratio=0` needs constant boxes.")
def roi_align(
    node: Node,
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Tensor:
    require(mode in ("avg", "max"), f"mode cannot be '{mode}'")
    known = coordinate_transformation_mode in ("half_pixel", "output_half_pixel")
    require(known, f"coordinate_transformation_mode cannot be '{coordinate_transformation_mode}'")
    require(
        x.rank == 4 and rois.shape == (batch_indices.size, 4),
        "X needs rank 4, and rois one row of 4 for each batch index",
    )
    (batch, channels, height, width), boxes = x.shape, rois.shape[0]
    if not boxes:
        return t.full((0, channels, output_height, output_width), 0, x.dtype)
    centered = node.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    corners = rois.reshape(boxes, 2, 2) * spatial_scale - 0.5 * centered
    start, end = t.split(corners, 1, [1, 1])
    extent = end - start if centered else t.maximum(end - start, 1)
    (rows, row_shares), (columns, column_shares) = (
        _bin_samples(t.pick(start, 2, at), t.pick(extent, 2, at), bins, size, sampling_ratio)
        for at, bins, size in ((1, output_height, height), (0, output_width, width))
    )
    # The images lie one below another. Axes: box, bin row, bin column, row tap, column tap.
    first = t.clamp(t.cast(batch_indices, np.int32), 0, batch - 1).reshape(boxes, 1, 1) * height
    row_index = (_index(rows.positions, height) + first) * width
    index = _by_row(row_index) + _by_column(_index(columns.positions, width))
    down, across = rows.weights, columns.weights
    if mode == "avg":
        down, across = down * row_shares, across * column_shares
    values = _pixels(channels_last(x).reshape(1, -1, channels), index.reshape(1, -1))
    weights = (_by_row(down) * _by_column(across)).reshape(-1, prod(index.shape[3:]), 1)
    terms = values.reshape(*weights.shape[:2], channels) * weights
    pooled = t.reduce("SUM" if mode == "avg" else "MAX", terms, [1])
    return channels_first(pooled.reshape(boxes, output_height, output_width, channels))


def _by_row(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:2], 1, x.shape[2], 1)


def _by_column(x: Tensor) -> Tensor:
    return x.reshape(x.shape[0], 1, x.shape[1], 1, x.shape[2])


def _bin_samples(
    start: Tensor, extent: Tensor, bins: int, size: int, ratio: int
) -> tuple[_Taps, Tensor]:
    """Return the taps of all samples in each bin, and each tap's share of the bin's mean.

    The taps have the shape [box, bin, taps].
    """
    start, step = t.unsqueeze(start, 2), t.unsqueeze(extent, 2) / bins
    counts = np.array(ratio) if ratio > 0 else np.ceil(step.known("with sampling_ratio=0, rois"))
    most, divisor = max(int(counts.max()), 1), np.maximum(counts, 1)
    t.check_size((start.size, bins, most))
    t.check_folded((bins, most))
    # A box with fewer samples than the others repeats its last one.
    within = np.minimum(np.arange(most), divisor - 1) + 0.5
    places = start + step * np.arange(bins)[:, None] + step * within / divisor
    taps = _taps(t.clamp(places, 0, size - 1), "linear")
    counted = (places >= -1) & (places <= size) & (counts > 0)
    weights = t.where(t.unsqueeze(counted, 3), taps.weights, 0)
    shares = np.repeat((np.arange(most) < counts) / divisor, 2, -1)
    flat = start.size, bins, 2 * most
    return _Taps(taps.positions.reshape(*flat), weights.reshape(*flat)), t.constant(
        shares, start.dtype
    )


@lowering("DeformConv", since=19, precise=True)
def deform_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    group: int = 1,
    offset_group: int = 1,
) -> Tensor:
    bias = check_filter(x, w, b, kernel_shape, w.shape[0])
    (batch, channels), rank, kernel = x.shape[:2], x.rank - 2, prod(w.shape[2:])
    require(channels == w.shape[1] * group, f"the channels of X and W do not fit group {group}")
    windows = place_windows(x.shape[2:], w.shape[2:], strides, dilations, pads)
    counts, images = [window.count for window in windows], batch * offset_group
    wanted = (batch, offset_group * kernel * rank, *counts)
    require(offset.shape == wanted, f"offset must have the shape {list(wanted)}")
    offsets, axes = offset.reshape(images, kernel, rank, -1), []
    t.check_folded((rank, kernel, *counts))
    tap, place = np.indices(w.shape[2:]).reshape(rank, -1, 1), np.indices(counts).reshape(rank, -1)
    for axis, window in enumerate(windows):
        regular = window.taps()[place[axis], tap[axis]]
        axes.append(_taps((t.pick(offsets, 2, axis) + regular).reshape(images, -1), "linear"))
    image = channels_last(x.reshape(images, channels // offset_group, *x.shape[2:]))
    samples = t.squeeze(t.reduce("SUM", _among_zeros(image, axes), [2]), 2)
    if mask is not None:
        samples *= mask.reshape(*samples.shape[:2], 1)
    patches = channels_first(samples).reshape(batch, group, -1, prod(counts))
    y = w.reshape(group, -1, w.shape[1] * kernel) @ patches
    return y.reshape(batch, w.shape[0], *counts) + bias.reshape(-1, *(1,) * rank)
