"""Says at which addresses the elements of a feature map are."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tosa_tools.spec.types import Array

Size = tuple[int, int, int]  # Height, width and depth.
Box = tuple[range, range, range]
Spans = tuple[Array, Array]  # The first and the end address of each run of bytes.

# The regions that commands address. The last two need Vela's --separate-io-regions.
CONSTANTS, ARENA, FAST, INPUTS, OUTPUTS = range(5)
# No register holds these numbers: the NPU's own memory for tables, and tensors outside the arena.
TABLES, UNREACHED = 8, 9
TABLE_BYTES = 2048
BRICK = 16  # The format NHCWB16 keeps this many channels together.
BYTE = np.dtype(np.uint8)
_REGION_NAMES = {CONSTANTS: "the constants", ARENA: "the arena", FAST: "the fast memory"}
_REGION_NAMES |= {TABLES: "the table memory"}


def region_name(region: int) -> str:
    return _REGION_NAMES.get(region, f"region {region}")


class Tile(NamedTuple):
    rows: range
    columns: range
    address: int


class Part(NamedTuple):
    """Is a box of elements at even strides. Its axes are rows, columns, bricks and channels."""

    place: tuple[slice, slice, slice]
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """Describes what a command reads or writes. A run of plain bytes is one too."""

    region: int
    dtype: np.dtype[Any]
    size: Size
    tiles: tuple[Tile, ...]
    strides: tuple[int, int]  # Of a row and of a column.
    brick_stride: int | None = None

    @staticmethod
    def plain(
        region: int,
        address: int,
        size: Size,
        strides: tuple[int, int] = (0, 0),
        dtype: np.dtype[Any] = BYTE,
    ) -> "FeatureMap":
        tile = Tile(range(size[0]), range(size[1]), address)
        return FeatureMap(region, dtype, size, (tile,), strides)

    @staticmethod
    def of_bytes(region: int, address: int, length: int) -> "FeatureMap":
        return FeatureMap.plain(region, address, (1, 1, length))

    @property
    def whole(self) -> Box:
        return range(self.size[0]), range(self.size[1]), range(self.size[2])

    @cached_property
    def parts(self) -> list[Part]:
        depth, element = self.size[2], self.dtype.itemsize
        group, step = (depth, 0) if self.brick_stride is None else (BRICK, self.brick_stride)
        full, rest = divmod(depth, group or 1)
        return [
            Part(
                (
                    slice(rows.start, rows.stop),
                    slice(columns.start, columns.stop),
                    slice(first * group, first * group + bricks * channels),
                ),
                address + first * step,
                (len(rows), len(columns), bricks, channels),
                (*self.strides, step, element),
            )
            for rows, columns, address in self.tiles
            for first, bricks, channels in ((0, full, group), (full, 1, rest))
            if bricks * channels
        ]

    @cached_property
    def extent(self) -> range:
        """Return the least range of addresses that holds all the elements."""
        starts, ends = [], []
        for _, address, shape, strides in self.parts:
            reaches = [(count - 1) * stride for count, stride in zip(shape, strides, strict=True)]
            starts.append(address + sum(reach for reach in reaches if reach < 0))
            ends.append(address + sum(reach for reach in reaches if reach > 0))
        return range(min(starts), max(ends) + self.dtype.itemsize) if starts else range(0)

    def row_addresses(self) -> list[int]:
        left = (tile for tile in self.tiles if tile.columns.start == 0)
        return [x.address + y * self.strides[0] for x in left for y in range(len(x.rows))]

    def spans(self, box: Box) -> Spans:
        """Return the runs of bytes of a box of elements, which may reach beyond the map."""
        pixels = [
            np.add.outer(
                address + self.strides[0] * _within(box[0], rows),
                self.strides[1] * _within(box[1], columns),
            ).ravel()
            for rows, columns, address in self.tiles
        ]
        first, end = max(box[2].start, 0), min(box[2].stop, self.size[2])
        element, runs = self.dtype.itemsize, []
        while first < end:
            brick, channel = (0, first) if self.brick_stride is None else divmod(first, BRICK)
            count = end - first if self.brick_stride is None else min(end - first, BRICK - channel)
            runs.append((brick * (self.brick_stride or 0) + channel * element, count * element))
            first += count
        offsets, lengths = np.array(runs, np.int64).reshape(-1, 2).T
        starts = np.add.outer(np.concatenate(pixels), offsets)
        return starts.ravel(), (starts + lengths).ravel()

    def is_near(self, other: "FeatureMap") -> bool:
        """Return False if the two cannot share a byte. This is much quicker than `overlaps`."""
        if self.region != other.region:
            return False
        a, b = self.extent, other.extent
        return max(a.start, b.start) < min(a.stop, b.stop)

    def overlaps(self, other: "FeatureMap") -> bool:
        return self.is_near(other) and overlap(self.spans(self.whole), other.spans(other.whole))

    def coincides(self, other: "FeatureMap") -> bool:
        """Return whether each element has the same bytes in both."""
        if (self.region, self.size) != (other.region, other.size):
            return False
        if self.parts == other.parts:
            return True
        a, b = self._element_addresses(), other._element_addresses()
        return self.dtype.itemsize == other.dtype.itemsize and np.array_equal(a, b)

    def _element_addresses(self) -> Array:
        addresses = np.empty(self.size, np.int64)
        for place, address, shape, strides in self.parts:
            axes = zip(np.indices(shape, sparse=True), strides, strict=True)
            addresses[place].reshape(shape)[...] = address + sum(at * step for at, step in axes)
        return addresses


def _within(wanted: range, tile: range) -> Array:
    """Return the wanted coordinates that a tile has, counted from its corner."""
    return np.arange(max(wanted.start, tile.start), min(wanted.stop, tile.stop)) - tile.start


def overlap(a: Spans, b: Spans) -> bool:
    """Return whether two sets of runs share a byte."""
    starts, ends = np.sort(b[0]), np.sort(b[1])
    begun, ended = np.searchsorted(starts, a[1], "left"), np.searchsorted(ends, a[0], "right")
    return bool((begun > ended).any())
