"""Packs and unpacks tensor data, as a file stores each element type."""

from math import prod

import numpy as np

from tosa_tools.spec.types import Array, DType, Shape

Bytes = bytes | memoryview

_PADDED_TO = 8


def length_problem(data: Bytes, dtype: DType, shape: Shape) -> str | None:
    """Return why the data's length is wrong, or None if it is right.

    Data must be exact, or padded with zeros to a multiple of 8 bytes.
    """
    needed = dtype.byte_size(prod(shape))
    padded = max(needed + -needed % _PADDED_TO, _PADDED_TO)  # Arm pads an empty shape too.
    if needed <= len(data) <= padded and not any(data[needed:]):
        return None
    return f"has {len(data)} bytes of data, but {dtype}{list(shape)} needs {needed}"


def unpack(data: Bytes, dtype: DType, shape: Shape) -> Array:
    """Decode bytes into a read-only array, which is a view of `data` if numpy has the type."""
    count = prod(shape)
    raw = np.frombuffer(data, np.uint8, dtype.byte_size(count))
    array: Array
    if dtype is DType.INT4:
        array = (np.stack([raw << 4, raw], axis=1).view(np.int8) >> 4).ravel()[:count]
    elif dtype is DType.INT48:
        wide = np.zeros((count, 8), np.uint8)
        wide[:, 2:] = raw.reshape(count, 6)
        array = wide.view(np.int64) >> 16
    elif dtype is DType.BOOL and raw.max(initial=0) > 1:
        array = raw != 0
    else:
        array = raw.view(dtype.numpy)
    array = array.reshape(shape)
    array.flags.writeable = False
    return array


def pack(array: Array, dtype: DType) -> Array:
    """Return an array whose elements, in row-major order, are the bytes to store."""
    array = np.asarray(array, dtype.numpy)
    if dtype is DType.INT4:
        nibbles = array.ravel().view(np.uint8)
        packed = nibbles[::2] & 0x0F
        packed[: array.size // 2] |= nibbles[1::2] << 4
        return packed
    if dtype is DType.INT48:
        return array.ravel().view(np.uint8).reshape(-1, 8)[:, :6]
    return array
