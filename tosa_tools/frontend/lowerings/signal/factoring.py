"""Computes a long DFT from short ones, so that no large basis is stored.

A complex number is a pair along the last axis. `sign` is that of the exponent.
"""

from math import isqrt

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.spec.types import Array

_LONGEST_DENSE, _LONGEST_DENSE_PRIME = 64, 128


def dense_basis(length: int, inputs: int, parts: int, outputs: int, sign: int) -> Array:
    """Return the DFT basis, as [inputs, parts, outputs, 2].

    `parts` is 1 for a real input and 2 for a complex one. The last axis holds the output's real and
    imaginary parts.
    """
    roots = np.exp(sign * 2j * np.pi * np.arange(length) / length)
    pairs = np.array([[roots.real, roots.imag], [-roots.imag, roots.real]])[:parts]
    exact = pairs.round(12).astype(np.float32)  # So that the sine of pi is 0.
    turns = np.multiply.outer(np.arange(inputs), np.arange(outputs)) % length
    return np.asarray(exact[:, :, turns].transpose(2, 0, 3, 1))


def transform(x: Tensor, sign: int) -> Tensor:
    """Transform each row of [rows, length, parts] by Cooley and Tukey's method."""
    rows, length, parts = x.shape
    short = next(size for size in range(isqrt(length), 0, -1) if length % size == 0)
    if length <= (_LONGEST_DENSE if short > 1 else _LONGEST_DENSE_PRIME):
        basis = t.constant(dense_basis(length, length, parts, length, sign), x.dtype)
        return (x.reshape(rows, -1) @ basis.reshape(-1, 2 * length)).reshape(rows, length, 2)
    if short == 1:
        return _by_convolution(x, sign)
    long = length // short
    y = transform(_swapped(x, rows, long, short), sign).reshape(rows, short, long, 2)
    y = _times(y, np.exp(sign * 2j * np.pi * np.outer(range(short), range(long)) / length))
    y = transform(_swapped(y, rows, short, long), sign)
    return _swapped(y, rows, long, short).reshape(rows, length, 2)


def _swapped(x: Tensor, rows: int, first: int, second: int) -> Tensor:
    """Read each row as a [first, second] matrix, and return its columns as rows."""
    columns = t.transpose(x.reshape(rows, first, second, -1), (0, 2, 1, 3))
    return columns.reshape(rows * second, first, -1)


def _times(x: Tensor, factors: Array) -> Tensor:
    """Multiply by complex constants."""
    real, imaginary = factors.real.round(12)[..., None], factors.imag.round(12)[..., None]
    if x.shape[-1] == 1:
        return t.multiply(x, np.concatenate([real, imaginary], -1))
    return t.multiply(x, real) + t.multiply(t.reverse(x * imaginary, -1), np.array([-1, 1]))


def _by_convolution(x: Tensor, sign: int) -> Tensor:
    """Transform a prime length by Bluestein's method: as a convolution with a chirp."""
    length = x.shape[1]
    size = 1 << (2 * length - 2).bit_length()
    chirp = np.exp(sign * 1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = transform(t.pad_axis(_times(x, chirp), 1, 0, size - length), -1)
    convolved = transform(_times(spectrum, np.fft.fft(kernel)), 1)
    return _times(t.slice_axis(convolved, 1, 0, length), chirp) * (1 / size)
