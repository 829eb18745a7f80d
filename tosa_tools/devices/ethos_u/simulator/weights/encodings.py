"""Decodes a stream of weights, in the standard encoding or in the U85's fast one."""

from dataclasses import dataclass, field

import numpy as np

from tosa_tools.devices.ethos_u.simulator.traps import TrapError
from tosa_tools.spec.types import Array

_END, _NO_RUNS, _UNCOMPRESSED = 7, 6, 7  # Values of ZDIV and WDIV that are no parameters.
_FLAGS = 12  # In a chunk.
_LEAD = 8  # The indices wait while they are this far ahead of the runs.
_INDICES = 512
FAST_HEADER_BYTES = 32
_FAST_OFFSET_BYTE, _FAST_PALETTE_BIT = 13, 112


def _damaged(why: str) -> TrapError:
    return TrapError(f"has a damaged stream of weights: {why}")


def _unfolded(values: Array) -> Array:
    """Bit 0 is the sign, and the rest is the magnitude."""
    return np.asarray(np.where(values & 1, -(values >> 1), values >> 1), np.int16)


class _Bits:
    """Reads from the least significant bit upwards. Beyond the end are zeros."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position, self.end = data, 0, 8 * len(data)
        self._pairs: Array = np.ndarray(len(data) + 1, "<u2", data + bytes(2), strides=(1,))

    def take(self, count: int) -> int:
        at, self.position = self.position, self.position + count
        word = int.from_bytes(self.data[at >> 3 : (at >> 3) + 4], "little")
        return word >> (at & 7) & (1 << count) - 1

    def fields(self, starts: Array, width: int) -> Array:
        """Read a number of up to 9 bits at each of these positions."""
        return np.asarray(self._pairs[starts >> 3] >> (starts & 7) & (1 << width) - 1)


@dataclass
class _Numbers:
    """Notes where the parts of a slice's indices, or of its zero runs, are in the stream."""

    count: int
    remainder_bits: int
    unary: list[int] = field(default_factory=list)  # By chunk.
    starts: list[int] = field(default_factory=list)  # Of each chunk's remainders.
    counts: list[int] = field(default_factory=list)

    def joined(self, bits: _Bits, added: Array, ends: Array) -> Array:
        """Return the numbers, from what each unary place adds and whether it ends a quotient."""
        totals = added.ravel().cumsum()[ends.ravel()][: self.count]
        quotients = totals.copy()
        quotients[1:] -= totals[:-1]
        counts, width = np.array(self.counts), self.remainder_bits
        shifted = np.array(self.starts) - (counts.cumsum() - counts) * width
        remainders = bits.fields(shifted.repeat(counts) + np.arange(self.count) * width, width)
        return np.asarray((quotients << width) + remainders)


@dataclass(frozen=True)
class _Palette:
    values: Array  # The weight that each index means.
    index_bits: int  # Of an index that is not compressed.

    @staticmethod
    def read(bits: _Bits) -> "_Palette":
        offset, size, width = bits.take(5), bits.take(5), bits.take(3) + 2
        entries = [bits.take(width) for _ in range(size and size + 1)]
        direct = np.arange(offset, offset + _INDICES - len(entries))
        values = _unfolded(np.concatenate([np.array(entries, int), direct]))
        return _Palette(values, size.bit_length() if size else width)


def decode_standard(data: bytes, most: int) -> Array:
    """Return the weights of a stream, which may not hold more than `most`."""
    bits, palette, slices, total = _Bits(data), None, [np.zeros(0, np.int16)], 0
    while bits.position < bits.end:
        if (run_bits := bits.take(3)) == _END:
            bits.position += -bits.position % 8
            palette = None
            continue
        count, index_bits, is_truncated = bits.take(15) + 1, bits.take(3), bits.take(1)
        if has_new_palette := bits.take(1):
            palette = _Palette.read(bits)
        if palette is None or run_bits in (4, 5) or index_bits == 6:
            raise _damaged("a slice has an impossible header")
        is_plain = index_bits == _UNCOMPRESSED
        indices = _Numbers(count, palette.index_bits if is_plain else index_bits)
        runs = _Numbers(0 if run_bits == _NO_RUNS else count + has_new_palette, run_bits)
        _walk_chunks(bits, indices, runs, is_plain, bool(is_truncated))
        values = _index_values(bits, indices, bool(is_truncated), is_plain)
        if values.max() >= _INDICES:
            raise _damaged("a weight has more than 9 bits")
        slices.append(_with_zeros(bits, palette.values[values], runs))
        if (total := total + len(slices[-1])) > most:
            raise TrapError(f"has a stream of more than {most:,} weights")
    return np.concatenate(slices)


def _places(indices: _Numbers, is_plain: bool) -> int:
    return 8 if is_plain and indices.remainder_bits > 5 else _FLAGS


def _run_places(runs: _Numbers) -> int:
    return 8 if runs.remainder_bits == 3 else 12


def _walk_chunks(
    bits: _Bits, indices: _Numbers, runs: _Numbers, is_plain: bool, is_truncated: bool
) -> None:
    """Find where the parts of each chunk are. Only this must be done one chunk at a time."""
    data, at, end = bits.data, bits.position, bits.end
    places, run_places = _places(indices, is_plain), _run_places(runs)
    flag_bits, run_mask = 0 if is_plain else _FLAGS, (1 << run_places) - 1
    count, run_count = indices.count, runs.count
    seen = runs_seen = owed = runs_owed = 0  # A chunk's remainders come with the next chunk.
    while True:
        lead = seen - runs_seen if run_count else 0
        has_indices, has_runs = seen < count and lead < _LEAD, runs_seen < run_count and lead >= 0
        word = int.from_bytes(data[at >> 3 : (at >> 3) + 6], "little") >> (at & 7)
        flags = found = runs_found = 0
        if has_indices:
            flags = word & (1 << flag_bits) - 1
            word, at = word >> flag_bits, at + flag_bits
        if has_runs:
            runs.unary.append(unary := word & run_mask)
            word, at = word >> run_places, at + run_places
            ended = run_places - unary.bit_count()
            runs_found, runs_seen = min(ended, run_count - runs_seen), runs_seen + ended
        if has_indices:
            length = flags.bit_count()
            seconds, at = word & (1 << length) - 1, at + length
            indices.unary.append(flags | seconds << _FLAGS)
            ended = places if is_truncated else places - seconds.bit_count()
            found, seen = min(ended, count - seen), seen + ended
        if owed:
            indices.starts.append(at)
            indices.counts.append(owed)
            at += owed * indices.remainder_bits
        if runs_owed:
            runs.starts.append(at)
            runs.counts.append(runs_owed)
            at += runs_owed * runs.remainder_bits
        owed, runs_owed = found, runs_found
        if at > end:
            raise _damaged("it is cut short")
        if not (has_indices or has_runs):
            bits.position = at
            return


def _index_values(bits: _Bits, indices: _Numbers, is_truncated: bool, is_plain: bool) -> Array:
    chunks = np.array(indices.unary)[:, None]
    flags = chunks >> np.arange(_places(indices, is_plain)) & 1
    added = flags + (chunks >> _FLAGS - 1 + flags.cumsum(1) & flags)  # A set flag has a second bit.
    return indices.joined(bits, added, (added < 2) | is_truncated)


def _with_zeros(bits: _Bits, weights: Array, runs: _Numbers) -> Array:
    """Put each weight's run of zeros after it. With one more run than weights, that comes first."""
    if not runs.count:
        return weights
    ones = np.array(runs.unary)[:, None] >> np.arange(_run_places(runs)) & 1
    lengths = runs.joined(bits, ones, ones == 0)
    zeros_before = np.concatenate([[0], lengths.cumsum()])[-len(weights) - 1 :]
    result = np.zeros(len(weights) + zeros_before[-1], np.int16)
    result[np.arange(len(weights)) + zeros_before[:-1]] = weights
    return result


def decode_fast(data: bytes) -> tuple[Array, int]:
    """Return the weights, and how many of the last may only fill the stream to its alignment."""
    if len(data) < FAST_HEADER_BYTES:
        raise _damaged("it is cut short")
    signed = np.frombuffer(data, np.int8)
    body = signed[FAST_HEADER_BYTES:]
    if data[0] & 1:
        return body.astype(np.int16) - signed[_FAST_OFFSET_BYTE], FAST_HEADER_BYTES
    entries = _Bits(data[:FAST_HEADER_BYTES]).fields(_FAST_PALETTE_BIT + 9 * np.arange(16), 9)
    width = 2 if data[0] & 2 else 4
    indices = body.view(np.uint8)[:, None] >> np.arange(0, 8, width, np.uint8) & (1 << width) - 1
    return _unfolded(entries)[indices.ravel()], FAST_HEADER_BYTES * 8 // width
