"""Computes convolutions, pools and resizing, on an input that is less its zero point."""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tosa_tools.devices.ethos_u.simulator.commands import NO_WINDOWS, Sampling, Step, Window
from tosa_tools.devices.ethos_u.simulator.traps import unknown
from tosa_tools.spec.types import Array

_FRACTION_BITS = 16  # Of an index from ARGMAX, and of a pixel from RESIZE.
_FAR = 1 << 40  # Beyond any input, so that padding never wins a maximum.


def exact_float(step: Step, kernel: Array) -> type[np.float32 | np.float64]:
    """Return a type that holds every partial sum. Only floats have a fast matrix product."""
    (x, *_), limits = step.operands, np.iinfo(step.operands[0].dtype)
    largest = max(limits.max - x.zero_point, x.zero_point - limits.min)
    weight = int(np.abs(kernel).reshape(len(kernel), -1).sum(1, np.int64).max())
    return np.float32 if largest * weight < 1 << 24 else np.float64


def _padded(step: Step, x: Array, fill: int = 0) -> Array:
    """Return the input as the windows see it: upscaled, and then padded."""
    down, across = step.windows
    height, width = map(Window.padded_size, step.windows, step.size)
    rows, columns = (
        slice(down.before, height - down.after),
        slice(across.before, width - across.after),
    )
    if down.upscale > 1:
        x = x.repeat(2, 0).repeat(2, 1)
        if step.inserts_zeros:
            x[1::2] = x[:, 1::2] = 0
        x = x[: rows.stop - rows.start, : columns.stop - columns.start]
    if x.shape[:2] == (height, width):
        return x
    padded = np.full((height, width, x.shape[2]), fill, x.dtype)
    padded[rows, columns] = x
    return padded


def _taps(x: Array, axis: int, window: Window, outputs: int) -> Iterator[Array]:
    """Yield what each element of the kernel meets along one axis."""
    for start in range(0, window.extent, window.dilation):
        met = slice(start, start + (outputs - 1) * window.stride + 1, window.stride)
        yield x[:, met] if axis else x[met]


def convolve(step: Step, x: Array, kernel: Array) -> Array:
    """The kernel's axes are rows, columns, inputs and outputs, and it has the type of `x`."""
    (down, across), (height, width, depth) = step.windows, step.size
    if step.windows == NO_WINDOWS:
        total = x.reshape(height * width, -1) @ kernel.reshape(-1, depth)
        return np.asarray(total.astype(np.int64).reshape(step.size))
    seen = sliding_window_view(_padded(step, x), across.extent, axis=1)
    seen = seen[:, :: across.stride, :, :: across.dilation].swapaxes(2, 3)
    total = np.zeros((height * width, depth), x.dtype)
    for rows, weights in zip(_taps(seen, 0, down, height), kernel, strict=True):
        total += rows.reshape(height * width, -1) @ weights.reshape(-1, depth)
    return np.asarray(total.astype(np.int64).reshape(step.size))


def convolve_depthwise(step: Step, x: Array, kernel: Array) -> Array:
    (down, across), total = step.windows, np.zeros(step.size, x.dtype)
    for rows, row in zip(_taps(_padded(step, x), 0, down, step.size[0]), kernel, strict=True):
        for met, weights in zip(_taps(rows, 1, across, step.size[1]), row, strict=True):
            total += met * weights
    return total.astype(np.int64)


def _reduced(step: Step, x: Array, combine: np.ufunc, fill: int = 0) -> Array:
    x = _padded(step, x, fill)
    for axis, (window, outputs) in enumerate(zip(step.windows, step.size, strict=False)):
        if outputs == 1:
            x = combine.reduce(x, axis, keepdims=True)
        else:
            x = reduce(combine, _taps(x, axis, window, outputs))
    return x


def pool(step: Step, x: Array) -> Array:
    if step.mode == "REDUCE_SUM":
        if step.size[2] > 1:
            raise unknown("has more than one output channel")
        return _reduced(step, x.sum(2, keepdims=True), np.add)
    if step.mode == "SUM":
        return x if step.windows == NO_WINDOWS else _reduced(step, x, np.add)
    if any(max(window.before, window.after) >= window.extent for window in step.windows):
        raise unknown("has a window of nothing but padding")
    if step.mode == "MAX":
        return _reduced(step, x, np.maximum, -_FAR)
    if step.mode == "MIN":
        return _reduced(step, x, np.minimum, _FAR)
    if step.mode == "AVERAGE":
        if step.inserts_zeros:
            raise unknown("averages an input with zeros put in")
        total, count = (_reduced(step, v, np.add) for v in (x, np.ones_like(x[..., :1])))
        return np.asarray(np.sign(total) * ((2 * np.abs(total) + count) // (2 * count)))
    return _argmax(step, x, 1 if step.mode == "ARGMAX_X" else 0)


def _argmax(step: Step, x: Array, axis: int) -> Array:
    along, other = step.windows[axis], step.windows[1 - axis]
    if other != Window() or along != Window(along.extent) or step.size[axis] > 1:
        raise unknown("has a window that is not one whole axis")
    return np.asarray(x.argmax(axis, keepdims=True) << _FRACTION_BITS)


def resize(step: Step, x: Array) -> Array:
    for axis, sampling in enumerate(step.sampling):
        x = _resampled(x, axis, step.size[axis], sampling, step.mode == "NEAREST")
    return np.asarray(x << _FRACTION_BITS)


def _resampled(x: Array, axis: int, outputs: int, sampling: Sampling, is_nearest: bool) -> Array:
    numerator, denominator, offset = sampling
    first, fraction = np.divmod(np.arange(outputs) * denominator + offset, numerator)
    if is_nearest:
        return np.asarray(x.take(first + (2 * fraction >= numerator), axis, mode="clip"))
    before, after = (x.take(index, axis, mode="clip") for index in (first, first + 1))
    weight = fraction.reshape(-1, *[1] * (2 - axis))
    return np.asarray(before * (numerator - weight) + after * weight)
