"""Turns the bytes of weights and of scales into arrays."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tosa_tools.devices.ethos_u.simulator.commands import ChannelScales, Weights
from tosa_tools.devices.ethos_u.simulator.traps import TrapError, unknown
from tosa_tools.devices.ethos_u.simulator.weights.encodings import decode_fast, decode_standard
from tosa_tools.devices.ethos_u.simulator.weights.order import PADDING, U85Order, WeightOrder
from tosa_tools.spec.types import Array

_ENTRY_BYTES = 10  # For the bias, the multiplier and the shift of one channel.


def decode_kernel(weights: Weights, streams: Sequence[bytes], most: int) -> Array:
    """Return the weights by output, row, column and input. A stream may hold up to `most`."""
    order, spare = weights.order, 0
    if weights.is_fast and isinstance(order, U85Order):
        values, filling = decode_fast(streams[0])
        turns = values[: len(values) - len(values) % (order.streams * order.turn)]
        decoded = list(turns.reshape(-1, order.streams, order.turn).swapaxes(0, 1))
        spare = filling // order.streams
    else:
        decoded = [decode_standard(data, most) for data in streams]
    if (size := prod(order.kernel.shape)) > (total := sum(x.size for x in decoded)):
        raise TrapError(f"has {total:,} weights for a kernel of {size:,}")
    kernel = np.zeros(size + 1, np.int16)  # The last place takes the padding.
    for stream, values in enumerate(decoded):
        indices = _indices(order, stream, values.size, spare)
        values = values.ravel()[: len(indices)]
        if values[indices == PADDING].any():
            raise unknown("has weights that are not zero outside its kernel")
        kernel[indices] = values
    return kernel[:-1].reshape(order.kernel.shape)


def _indices(order: WeightOrder, stream: int, count: int, spare: int) -> Array:
    parts, total = [np.zeros(0, np.int64)], 0
    for part in order.indices(stream):
        parts.append(part)
        if (total := total + len(part)) > count:
            raise TrapError(f"has a stream of {count:,} weights, and its registers imply more")
    if total + spare < count:
        raise TrapError(f"has a stream of {count:,} weights, and its registers imply {total:,}")
    return np.concatenate(parts)


def decode_scales(
    scales: ChannelScales, streams: Sequence[bytes], channels: int
) -> tuple[Array, Array, Array]:
    """Return each channel's bias, multiplier and shift."""
    entries = np.zeros((channels, _ENTRY_BYTES), np.int64)
    for index, data in enumerate(streams):
        own = entries[index :: len(streams)]
        if len(data) < own.size:
            raise TrapError(f"has scales for {len(data) // _ENTRY_BYTES} of {len(own)} channels")
        own[...] = np.frombuffer(data, np.uint8, own.size).reshape(own.shape)
    first, second = scales.bias_bytes, scales.bias_bytes + scales.multiplier_bytes
    bias, multiplier = (
        entries[:, start:end] @ (1 << 8 * np.arange(end - start))
        for start, end in ((0, first), (first, second))
    )
    sign = 1 << 8 * first - 1
    return (bias ^ sign) - sign, multiplier, entries[:, second] & 63
