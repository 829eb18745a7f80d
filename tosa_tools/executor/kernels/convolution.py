"""Implements CONV2D, CONV3D, DEPTHWISE_CONV2D and TRANSPOSE_CONV2D."""

from collections.abc import Callable, Iterator
from functools import cache
from math import prod
from typing import Any

import numpy as np

from tosa_tools.executor.kernels.common import integer, magnitude, overlap, require_fit
from tosa_tools.executor.kernels.packing import Packed, packer
from tosa_tools.executor.kernels.products import (
    EXACT_IN_FP32,
    Factor,
    Product,
    checked_product,
    for_blas,
)
from tosa_tools.executor.kernels.registry import Kernel, kernel, usual_scratch
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array, DType, Shape

# Limits on the im2col matrix that is built at a time. More rows would not speed BLAS up.
_PATCH_ELEMENTS = 1 << 20
_PATCH_ROWS = 1024
# From this many channels on, one position alone fills einsum's inner loop well enough.
_LONG_ROW = 256

Working = type[np.floating[Any]]


def _factors(operator: Operator) -> tuple[Factor, Factor]:
    source, weight = operator.inputs[:2]
    return Factor(source.dtype, integer(operator, 3)), Factor(weight.dtype, integer(operator, 4))


def _packer(operator: Operator, pack: Callable[[Array], Packed]) -> Callable[[Array], Packed]:
    return packer(operator.inputs[1], (operator.kind, _factors(operator)), pack)


def _padded_shape(operator: Operator) -> Shape:
    batch, *sizes, channels = operator.inputs[0].shape
    pad = operator.attributes["pad"]
    return (batch, *(size + pad[2 * i] + pad[2 * i + 1] for i, size in enumerate(sizes)), channels)


def _scratch(operator: Operator) -> int:
    """Estimate the scratch bytes: the padded input, one im2col piece and the accumulators."""
    padded, weight = prod(_padded_shape(operator)), operator.inputs[1]
    patches = min(_PATCH_ELEMENTS, weight.size * operator.output.size)
    if operator.output.dtype is DType.FP32:
        return 4 * (padded + patches + (weight.size if weight.data is None else 0))
    return 8 * (padded + patches) + usual_scratch(operator)


def _windower(operator: Operator, taps: Shape, source: Factor) -> Callable[[Array, Working], Array]:
    """Return a function that views the input's windows as [batch, *positions, *taps, channels].

    The function subtracts the zero point and pads the input first.
    """
    pad, stride, dilation = (operator.attributes[name] for name in ("pad", "stride", "dilation"))
    padded_shape, sizes = _padded_shape(operator), operator.inputs[0].shape[1:-1]
    inside = (slice(None), *(slice(a, a + size) for a, size in zip(pad[::2], sizes, strict=True)))
    shape = (*operator.output.shape[:-1], *taps, padded_shape[-1])
    batch, *spatial, _ = (prod(padded_shape[axis + 1 :]) for axis in range(len(padded_shape)))
    steps = (
        batch,
        *(step * by for step, by in zip(spatial, stride, strict=True)),
        *(step * by for step, by in zip(spatial, dilation, strict=True)),
        1,
    )

    def windows(x: Array, working: Working) -> Array:
        if any(pad):
            padded = np.zeros(padded_shape, working)
            padded[inside] = source.centered(x, working) if source.zero_point else x
        else:
            padded = np.ascontiguousarray(source.centered(x, working))
        return np.ndarray(shape, working, padded, 0, [step * padded.itemsize for step in steps])

    return windows


def _pieces(positions: Shape, most: int) -> Iterator[tuple[int | slice, ...]]:
    """Yield indices that cover the output positions in blocks of at most `most`."""
    axis = next(axis for axis in range(len(positions)) if prod(positions[axis + 1 :]) <= most)
    step = most // prod(positions[axis + 1 :])
    for outer in np.ndindex(positions[:axis]):
        for start in range(0, positions[axis], step):
            yield (*outer, slice(start, start + step))


def _add_bias(sums: Array, bias: Array, dtype: DType, bound: float) -> Array:
    """Add the bias to `sums`, which may be overwritten and are at most `bound` in magnitude."""
    if dtype.is_float:
        sums += bias.astype(np.float32, copy=False)
    elif bound + magnitude(bias) <= dtype.limits[1]:
        sums = sums.astype(dtype.numpy, copy=False)
        sums += bias
    else:
        sums = sums.astype(np.int64) + bias
        require_fit(sums, dtype, "a sum plus its bias")
    return sums.astype(dtype.numpy, copy=False)


@kernel("CONV2D", "CONV3D", scratch=_scratch)
def _dense(operator: Operator) -> Kernel:
    (source, weight), result = _factors(operator), operator.output
    channels, *window = operator.inputs[1].shape
    depth = prod(window)
    windows = _windower(operator, tuple(window[:-1]), source)
    most = min(_PATCH_ROWS, max(1, _PATCH_ELEMENTS // depth))
    packed = _packer(
        operator,
        lambda w: Product(weight.centered(w).reshape(channels, depth).T, source, result.dtype),
    )

    def run(x: Array, w: Array, bias: Array) -> Array:
        product = packed(w)
        patches = windows(x, product.working)

        def convolve(part: Array) -> Array:
            # For a 1x1 kernel at stride 1, this reshape copies nothing.
            return _add_bias(product(part.reshape(-1, depth)), bias, result.dtype, product.bound)

        if patches.size <= most * depth or patches.flags.c_contiguous:
            return convolve(patches).reshape(result.shape)
        out = np.empty(result.shape, result.dtype.numpy)
        for piece in _pieces(result.shape[:-1], most):
            out[piece] = convolve(patches[piece]).reshape(out[piece].shape)
        return out

    return run


def _weights_and_bound(
    w: Array, operator: Operator, summed: tuple[int, ...]
) -> tuple[Array, float]:
    """Return the weights less their zero point, and a bound on the sums that they can give.

    The weights come in a float type that holds every such sum exactly.
    """
    source, weight = _factors(operator)
    centered = weight.centered(w)
    bound = source.largest_sum(centered, summed) if source.dtype.is_integer else 0.0
    return centered.astype(np.float32 if bound <= EXACT_IN_FP32 else np.float64, copy=False), bound


def _may_overflow(bound: float, dtype: DType) -> bool:
    return dtype.is_integer and bound > dtype.limits[1]


@kernel("DEPTHWISE_CONV2D", scratch=_scratch)
def _depthwise(operator: Operator) -> Kernel:
    result, taps = operator.output, operator.inputs[1].shape[:2]
    windows = _windower(operator, taps, _factors(operator)[0])
    packed = _packer(operator, lambda w: _weights_and_bound(w, operator, (0, 1)))

    def run(x: Array, w: Array, bias: Array) -> Array:
        weights, bound = packed(w)
        patches = windows(x, weights.dtype.type)
        if _may_overflow(bound, result.dtype):
            sums = _checked_depthwise(patches, weights, result.dtype)
        else:
            sums = _multiply_add(patches, weights)
        return _add_bias(sums.reshape(result.shape), bias, result.dtype, bound)

    return run


def _multiply_add(patches: Array, weights: Array) -> Array:
    """Compute the depthwise sums with einsum, which is fastest along long, dense rows.

    einsum adds each shifted product as it goes.
    """
    batch, height, width, *taps, channels = patches.shape
    sums = np.empty((batch, height, width, *weights.shape[2:]), weights.dtype)
    row_size = prod(taps) * width * channels
    if weights.shape[3] > 1 or channels >= _LONG_ROW or row_size > _PATCH_ELEMENTS:
        for index in range(weights.shape[3]):
            np.einsum("nhwijc,ijc->nhwc", patches, weights[..., index].copy(), out=sums[..., index])
        return sums
    repeated = weights.reshape(*taps, 1, channels).repeat(width, 2).reshape(*taps, -1)
    by_row, out = patches.transpose(0, 1, 3, 4, 2, 5), sums.reshape(batch, height, -1)
    for piece in _pieces((batch, height), _PATCH_ELEMENTS // row_size):
        rows = by_row[piece]
        rows = rows.reshape(*rows.shape[:-2], -1)  # At stride 1, this copies nothing.
        np.einsum("...ijx,ijx->...x", rows, repeated, out=out[piece])
    return sums


def _checked_depthwise(patches: Array, weights: Array, dtype: DType) -> Array:
    sums = np.zeros((*patches.shape[:3], *weights.shape[2:]), np.int64)
    for y, x in np.ndindex(weights.shape[:2]):
        sums += (patches[:, :, :, y, x, :, None] * weights[y, x]).astype(np.int64)
        require_fit(sums, dtype, "a partial sum")
    return sums


def _placements(operator: Operator) -> list[list[tuple[int, slice, slice]]]:
    """List, for each spatial axis, every tap with the slices that it reads and writes."""
    source, weight = operator.inputs[:2]
    pad, stride = operator.attributes["out_pad"], operator.attributes["stride"]
    axes = []
    for axis in (1, 2):
        sizes = stride[axis - 1], source.shape[axis], operator.output.shape[axis]
        found = (overlap(pad[2 * axis - 2] + tap, *sizes) for tap in range(weight.shape[axis]))
        axes.append([(tap, *slices) for tap, slices in enumerate(found) if slices])
    return axes


@kernel("TRANSPOSE_CONV2D", scratch=lambda operator: 2 * usual_scratch(operator))
def _transposed(operator: Operator) -> Kernel:
    source, result = _factors(operator)[0], operator.output
    packed = _packer(operator, lambda w: _weights_and_bound(w, operator, (1, 2, 3)))
    placements = cache(lambda: _placements(operator))

    def run(x: Array, w: Array, bias: Array) -> Array:
        (weights, bound), (vertical, horizontal) = packed(w), placements()
        x = source.centered(x, weights.dtype.type)
        checked = _may_overflow(bound, result.dtype)
        sums = np.zeros(result.shape, np.int64 if checked else weights.dtype)
        for tap_y, from_y, to_y in vertical:
            for tap_x, from_x, to_x in horizontal:
                part, target = x[:, from_y, from_x], sums[:, to_y, to_x]
                matrix = for_blas(weights[:, tap_y, tap_x].T)
                if checked:
                    target[...] = checked_product(part, matrix, result.dtype, target)
                else:
                    rows = for_blas(part.reshape(-1, len(matrix)))
                    target += (rows @ matrix).reshape(target.shape)
        return _add_bias(sums, bias, result.dtype, bound)

    return run
