"""Says which weight of a kernel each place in a decoded stream holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from itertools import product

import numpy as np

from tosa_tools.spec.types import Array

PADDING = -1  # The index of a place that holds no weight.
_PIECE = 8  # A kernel is taken in pieces of this side, with their dilation.
_RUN = 8  # So many input channels lie side by side.
_FOUR = 4  # The U85's streams take turns at so many output channels.


class Traversal(Enum):
    DEPTH_FIRST = auto()
    PART_KERNEL = auto()
    DEPTHWISE = auto()


@dataclass(frozen=True)
class Kernel:
    shape: tuple[int, int, int, int]  # Outputs, height, width and inputs.
    strides: tuple[int, int]
    dilations: tuple[int, int]
    traversal: Traversal
    is_int16: bool  # The input is.
    block: int  # The output channels that are computed together.
    slab: int  # The input channels that are read together.

    def pieces(self, axis: int) -> list[range]:
        return _split(self.shape[1 + axis], _PIECE // self.dilations[axis])


@dataclass(frozen=True)
class WeightOrder:
    kernel: Kernel
    group: int  # The output channels of a microblock.
    streams: int

    def indices(self, stream: int) -> Iterator[Array]:
        """Yield, part by part, the index in the flat kernel of each place in a stream."""
        raise NotImplementedError

    def flat(
        self, outputs: Array, elements: Array, inputs: Array, limits: tuple[int, int]
    ) -> Array:
        """Combine coordinates, which are broadcast. `limits` are for the outputs and the inputs."""
        _, height, width, depth = self.kernel.shape
        is_inside = (outputs < limits[0]) & (elements != PADDING) & (inputs < limits[1])
        return np.where(is_inside, (outputs * height * width + elements) * depth + inputs, PADDING)

    def _moved(self, part: Array, output: int, y: int, x: int, channel: int) -> Array:
        _, height, width, depth = self.kernel.shape
        start = ((output * height + y) * width + x) * depth + channel
        return np.where(part == PADDING, PADDING, part + start)


@dataclass(frozen=True)
class U55Order(WeightOrder):
    """Two cores take the output channels in turns, and each has half of a block."""

    def indices(self, stream: int) -> Iterator[Array]:
        kernel, cores = self.kernel, self.streams
        count = len(range(stream, kernel.shape[0], cores))
        for block in _split(count, len(range(stream, kernel.block, cores)) or 1):
            outputs = min(_rounded_up(len(block), self.group), count - block.start)
            for slab in _split(kernel.shape[3], kernel.slab):
                for rows, columns in product(kernel.pieces(0), kernel.pieces(1)):
                    part = _u55_part(self, outputs, len(rows), len(columns), len(slab))
                    first = block.start * cores + stream
                    yield self._moved(part, first, rows.start, columns.start, slab.start)


@lru_cache(64)
def _u55_part(order: U55Order, outputs: int, height: int, width: int, inputs: int) -> Array:
    kernel, group = order.kernel, order.group
    elements = np.add.outer(np.arange(height) * kernel.shape[2], np.arange(width)).ravel()
    passes, runs, run = 1, 1, _RUN
    if kernel.traversal is Traversal.DEPTHWISE:
        elements, run = _padded(elements, 4), 1
    elif kernel.traversal is Traversal.PART_KERNEL:
        elements, passes = _padded(elements, 2 if kernel.is_int16 else 4), -(-inputs // _RUN)
    else:
        runs = kernel.slab // _RUN
    shape = passes, -(-outputs // group), len(elements), runs, group, run
    at_pass, at_group, slot, at_run, output, channel = np.indices(shape, sparse=True)
    return order.flat(
        (at_group * group + output) * order.streams,
        elements[slot],
        (at_pass + at_run) * _RUN + channel,
        (outputs * order.streams, inputs),
    ).ravel()


@dataclass(frozen=True)
class U85Order(WeightOrder):
    macs: int
    is_sparse: bool

    def indices(self, stream: int) -> Iterator[Array]:
        kernel = self.kernel
        slabs = _split(kernel.shape[3], kernel.slab)
        for number, block in enumerate(_split(kernel.shape[0], kernel.block)):
            outputs = min(_rounded_up(len(block), self.group), kernel.shape[0] - block.start)
            for slab in slabs[:: -1 if number % 2 else 1]:
                for columns, rows in product(kernel.pieces(1), kernel.pieces(0)):
                    part = _u85_part(self, stream, outputs, len(rows), len(columns), len(slab))
                    yield self._moved(part, block.start, rows.start, columns.start, slab.start)

    @property
    def turn(self) -> int:
        """Return how many weights each stream gives at a time, in the fast encoding."""
        return self.group * self.channels_in_pass * self.elements_and_slots[0] // self.streams

    @property
    def channels_in_pass(self) -> int:
        kernel = self.kernel
        is_halved = kernel.traversal is Traversal.PART_KERNEL and kernel.is_int16
        return _RUN if is_halved and not self.is_sparse else kernel.slab

    @property
    def elements_and_slots(self) -> tuple[int, int]:
        """Return how many of a piece's elements go together, and the room that they take."""
        if self.kernel.traversal is Traversal.DEPTH_FIRST:
            return 1, 1
        if self.kernel.traversal is Traversal.PART_KERNEL:
            return (10, 10) if self.kernel.is_int16 or self.is_sparse else (5, 5)
        if self.macs <= 256 and not self.kernel.is_int16:
            return 10, 10
        return 10, 12 if self.macs <= 512 else 16


@lru_cache(64)
def _u85_part(
    order: U85Order, stream: int, outputs: int, height: int, width: int, inputs: int
) -> Array:
    kernel, group, in_pass = order.kernel, order.group, order.channels_in_pass
    down, across = (1, 1) if kernel.traversal is Traversal.DEPTH_FIRST else kernel.strides
    visited = [
        y * kernel.shape[2] + x
        for top, left in product(range(down), range(across))
        for number, y in enumerate(range(top, height, down))
        for x in range(left, width, across)[:: -1 if number % 2 else 1]
    ]
    together, slots = order.elements_and_slots
    elements = _padded(_padded(np.array(visited), together).reshape(-1, together), slots).ravel()
    run = min(in_pass, 2 * _RUN if order.is_sparse else _RUN)
    fours = group // (_FOUR * order.streams)
    counts = -(-inputs // in_pass), -(-outputs // group), len(elements), in_pass // run
    at_pass, at_group, slot, at_run, four, output, channel = np.indices(
        (*counts, fours, _FOUR, run), sparse=True
    )
    return order.flat(
        at_group * group + (four * order.streams + stream) * _FOUR + output,
        elements[slot],
        at_pass * in_pass + at_run * run + channel,
        (outputs, inputs),
    ).ravel()


def _split(size: int, step: int) -> list[range]:
    return [range(start, min(start + step, size)) for start in range(0, size, step)]


def _rounded_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _padded(elements: Array, multiple: int) -> Array:
    filling = np.full((*elements.shape[:-1], -elements.shape[-1] % multiple), PADDING)
    return np.concatenate([elements, filling], axis=-1)
