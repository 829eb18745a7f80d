"""Lowers DFT and STFT to products with a constant basis.

TOSA's own FFT is an extension, and takes only lengths that are powers of two.
"""

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.nn.conv import conv
from tosa_tools.frontend.lowerings.nn.windows import channels_first, channels_last
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.spec.types import Array

_LONGEST = 4096
_NOTE = f"Lengths up to {_LONGEST}. The basis is stored, and grows with the square of the length."


def _basis(length: int, inputs: int, parts: int, outputs: int, sign: int) -> Array:
    """Return the DFT basis, as [inputs, parts, outputs, 2].

    `parts` is 1 for a real input and 2 for a complex one. The last axis holds the output's real and
    imaginary parts.
    """
    require(length > 0, "the length of the transform must be positive")
    require(parts in (1, 2), "the last dimension must be 1 for real numbers, or 2 for complex ones")
    if length > _LONGEST:
        raise Unsupported(
            f"a transform of length {length} needs too large a basis; the most is {_LONGEST}"
        )
    roots = np.exp(sign * 2j * np.pi * np.arange(length) / length)
    pairs = np.array([[roots.real, roots.imag], [-roots.imag, roots.real]])[:parts]
    exact = pairs.round(12).astype(np.float32)  # So that the sine of pi is 0.
    turns = np.multiply.outer(np.arange(inputs), np.arange(outputs)) % length
    return np.asarray(exact[:, :, turns].transpose(2, 0, 3, 1))


def _real_inverse_basis(length: int, inputs: int, parts: int) -> Array:
    """Return the basis that turns a one-sided spectrum into a real signal.

    Each bin counts twice, to stand in for its mirror image, unless it is its own mirror image.
    """
    copies = np.where(2 * np.arange(inputs) % length, 2, 1).astype(np.float32)
    real_parts = _basis(length, inputs, parts, length, 1)[..., :1]
    return np.asarray(real_parts * copies.reshape(-1, 1, 1, 1))


@lowering("DFT", since=17, precise=True, note=_NOTE)
def dft_by_attribute(
    x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(x, length, t.constant(axis), inverse=inverse, onesided=onesided)


@lowering("DFT", since=20, precise=True, note=_NOTE)
def dft(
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
    if to_real:
        basis = _real_inverse_basis(length, used, parts)
    else:
        basis = _basis(length, used, parts, bins, 1 if inverse else -1)
    rows = t.move_axis(t.slice_axis(x, at, 0, used), at, -2)
    matrix = t.constant(basis / length if inverse else basis, x.dtype).reshape(used * parts, -1)
    y = rows.reshape(-1, used * parts) @ matrix
    return t.move_axis(y.reshape(*rows.shape[:-2], *basis.shape[2:]), -2, at)


@lowering("STFT", since=17, precise=True, note=_NOTE)
def stft(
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
    basis = _basis(length, length, parts, bins, -1).reshape(length, parts, -1)
    filters = t.constant(basis.transpose(2, 1, 0), signal.dtype)
    if window is not None:
        filters *= window.reshape(length)
    y = conv(channels_first(signal), filters, strides=[frame_step.item("frame_step")])
    return channels_last(y).reshape(signal.shape[0], -1, bins, 2)
