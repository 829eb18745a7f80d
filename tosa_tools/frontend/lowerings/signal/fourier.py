"""Lowers DFT and STFT to products with constant bases.

TOSA's own FFT is an extension, and takes only lengths that are powers of two.
"""

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.nn.conv import conv
from tosa_tools.frontend.lowerings.nn.windows import channels_first, channels_last
from tosa_tools.frontend.lowerings.signal.factoring import dense_basis, transform
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.spec.types import Array

_LONGEST, _LONGEST_DENSE = 1 << 20, 1024
_LARGEST_BASIS = 300_000  # Elements. A real transform of 512 points has fewer.
_NOTE = (
    f"Lengths up to {_LONGEST:,}. A basis of over {_LARGEST_BASIS:,} numbers is factored into "
    f"short transforms; for integer files, only above a length of {_LONGEST_DENSE}."
)


def _is_factored(node: Node, length: int, inputs: int, parts: int, outputs: int) -> bool:
    """Check a transform, and return whether its basis is too large to store."""
    require(length > 0, "the length of the transform must be positive")
    require(parts in (1, 2), "the last dimension must be 1 for real numbers, or 2 for complex ones")
    if length > _LONGEST:
        raise Unsupported(f"a transform of length {length} is too long; the most is {_LONGEST}")
    if node.options.for_integers:  # One product rounds once, where each factor would round again.
        return length > _LONGEST_DENSE
    return 2 * inputs * parts * outputs > _LARGEST_BASIS


def _copies(length: int, bins: int) -> Array:
    """Return how often each bin of a one-sided spectrum counts towards a real signal.

    It counts twice, to stand in for its mirror image, unless it is its own mirror image.
    """
    return np.where(2 * np.arange(bins) % length, 2, 1).astype(np.float32)


@lowering("DFT", since=17, precise=True, note=_NOTE)
def dft_by_attribute(
    node: Node,
    x: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    return dft(node, x, length, t.constant(axis), inverse=inverse, onesided=onesided)


@lowering("DFT", since=20, precise=True, note=_NOTE)
def dft(
    node: Node,
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    at, parts = x.axis(-2 if axis is None else axis.item("axis")), x.shape[-1]
    require(at < x.rank - 1, "the last axis holds the parts of a number, and cannot be transformed")
    require(
        not onesided or parts == 1 + bool(inverse),
        "onesided needs a real signal, or a complex spectrum",
    )
    to_real, size = inverse and onesided, x.shape[at]
    usual = 2 * (size - 1) if to_real else size
    length = usual if dft_length is None else dft_length.item("dft_length")
    bins = length // 2 + 1 if onesided else length
    used = min(size, bins if to_real else length)
    outputs, sign = length if to_real else bins, 1 if inverse else -1
    is_factored = _is_factored(node, length, used, parts, outputs)
    weights = _copies(length, used) if to_real else np.ones(1, np.float32)
    rows = t.move_axis(t.slice_axis(x, at, 0, used), at, -2)
    if is_factored and rows.size:
        scaled = rows.reshape(-1, used, parts) * (weights[:, None] / (length if inverse else 1))
        y = transform(t.pad_axis(scaled, 1, 0, length - used), sign)
        y = t.crop(y, (0, 0, 0), (y.shape[0], outputs, 1 if to_real else 2))
    else:
        basis = dense_basis(length, used, parts, outputs, sign)
        basis = basis[..., :1] * weights.reshape(-1, 1, 1, 1) if to_real else basis
        matrix = t.constant(basis / length if inverse else basis, x.dtype).reshape(used * parts, -1)
        y = rows.reshape(-1, used * parts) @ matrix
    return t.move_axis(y.reshape(*rows.shape[:-2], outputs, 1 if to_real else 2), -2, at)


@lowering("STFT", since=17, precise=True, note=_NOTE)
def stft(
    node: Node,
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = t.unsqueeze(signal, 2) if signal.rank == 2 else signal  # As PyTorch exports it.
    require(signal.rank == 3, "the signal must have rank 3")
    usual = signal.shape[1] if window is None else window.size
    length = usual if frame_length is None else frame_length.item("frame_length")
    require(window is None or window.size == length, "the window must be as long as a frame")
    parts, bins = signal.shape[2], length // 2 + 1 if onesided else length
    step = frame_step.item("frame_step")
    if _is_factored(node, length, length, parts, bins):
        frames = _frames(signal, length, step)
        frames = frames if window is None else frames * window.reshape(length, 1)
        y = t.slice_axis(transform(frames, -1), 1, 0, bins)
        return y.reshape(signal.shape[0], -1, bins, 2)
    basis = dense_basis(length, length, parts, bins, -1).reshape(length, parts, -1)
    filters = t.constant(basis.transpose(2, 1, 0), signal.dtype)
    if window is not None:
        filters *= window.reshape(length)
    y = conv(channels_first(signal), filters, strides=[step])
    return channels_last(y).reshape(signal.shape[0], -1, bins, 2)


def _frames(signal: Tensor, length: int, step: int) -> Tensor:
    """Cut a signal into [frames, length, parts]. The positions are added up at run time."""
    require(step > 0 and length <= signal.shape[1], "the signal must hold at least one frame")
    starts = t.positions((signal.shape[1] - length) // step + 1).reshape(-1, 1) * step
    t.check_size((starts.size, length))
    places = t.tile_at_run_time(starts, (1, length)) + t.positions(length)
    return t.take(signal, places, 1).reshape(-1, length, signal.shape[2])
