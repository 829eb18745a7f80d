"""Reads from an Ethos-U command stream which memory each command reads and writes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tosa_tools.devices.ethos_u.npus import BRICK
from tosa_tools.spec.types import Array

Size = tuple[int, int, int]  # Height, width and depth.
Box = tuple[range, range, range]

# Opcodes. One with `_LONG` is followed by a word of payload.
_LONG, _FIRST_REGISTER = 0x4000, 0x100
_CONV, _DEPTHWISE, _POOL, _ELEMENTWISE, _RESIZE = 0x2, 0x3, 0x5, 0x6, 0x7
_DMA_START, DMA_WAIT, KERNEL_WAIT, _BRANCH = 0x10, 0x11, 0x12, _LONG + 0x100
_DMA_REGIONS, _DMA_ROWS, _DMA_PLANES, _DMA_INDEX_REGION = (0x130, 0x131), 0x132, 0x133, 0x134
_DMA_ADDRESSES, _DMA_LENGTH = (_LONG + 0x30, _LONG + 0x31), _LONG + 0x32
_DMA_STRIDES, _DMA_INDICES, _DMA_LAST_INDEX = _LONG + 0x33, _LONG + 0x37, _LONG + 0x38
_PAD_TOP, _PAD_LEFT, _PAD_RIGHT, _PAD_BOTTOM, _IFM_DEPTH = range(0x100, 0x105)
_UPSCALE, _IFM_BROADCAST, _IFM2_BROADCAST = 0x107, 0x108, 0x180
_OFM_SIZE, _OFM_BLOCK = (0x112, 0x111, 0x113), (0x116, 0x115, 0x117)
_KERNEL_WIDTH, _KERNEL_HEIGHT, _KERNEL_STRIDE = range(0x120, 0x123)
_ACC_FORMAT, _WEIGHT_FORMAT, _BLOCKDEP = 0x124, 0x12E, 0x12F
# The registers of the two inputs and the output differ by these offsets.
_IFM, _IFM2, _OFM = 0x00, 0x80, 0x10
_PRECISION = {_IFM: 0x105, _IFM2: 0x185, _OFM: 0x114}
_TILE_HEIGHT, _REGION, _BASE, _STRIDES = 0x10B, 0x10F, _LONG, _LONG + 4

_REDUCE_SUM = 2
_UNARY = (5, 6, 7, 36)  # LRELU, ABS, CLZ and NOT.
# The order in which the U85 stores an output's axes, by the code in its PRECISION register.
_STORED_AXES = {0: (0, 1, 2), 1: (1, 0, 2), 2: (0, 2, 1), 3: (1, 2, 0), 6: (2, 0, 1), 7: (2, 1, 0)}


@dataclass(frozen=True)
class FeatureMap:
    """Describes where the elements of an operation's input or output are."""

    region: int
    size: Size
    bases: tuple[int, int]  # Of the first row, and of the row where a rolling buffer wraps.
    wrap: int
    strides: Size
    element_bytes: int
    has_bricks: bool

    @property
    def whole(self) -> Box:
        return range(self.size[0]), range(self.size[1]), range(self.size[2])

    @cached_property
    def extent(self) -> range:
        """Return a range of addresses that holds all the elements."""
        height, width, depth = self.size
        rows = [
            self.row_address(y) for y in (0, self.wrap - 1, self.wrap, height - 1) if y < height
        ]
        starts, ends = self.spans((range(1), range(width), range(depth)))
        first = self.bases[0]
        return range(min(rows) + starts.min() - first, max(rows) + ends.max() - first)

    def row_address(self, y: int) -> int:
        if y < self.wrap:
            return self.bases[0] + y * self.strides[0]
        return self.bases[1] + (y - self.wrap) * self.strides[0]

    def spans(self, box: Box) -> tuple[Array, Array]:
        """Return the first and the end address of each run of bytes in a box of elements."""
        rows, columns, channels = (
            range(max(side.start, 0), min(side.stop, size))
            for side, size in zip(box, self.size, strict=True)
        )
        if not (rows and columns and channels):
            return np.zeros(0, int), np.zeros(0, int)
        step, runs = self.strides[1], [(channels.start * self.element_bytes, len(channels))]
        if self.has_bricks:
            step, runs = BRICK * self.element_bytes, []
            for brick in range(channels.start // BRICK, -(-channels.stop // BRICK)):
                first = max(channels.start - brick * BRICK, 0)
                count = min(channels.stop - brick * BRICK, BRICK) - first
                runs.append((brick * self.strides[2] + first * self.element_bytes, count))
        pixels = np.add.outer([*map(self.row_address, rows)], np.array(columns) * step)
        offsets, counts = np.array(runs).T
        starts = np.add.outer(pixels.ravel(), offsets)
        return starts.ravel(), (starts + counts * self.element_bytes).ravel()


@dataclass(frozen=True)
class Window:
    """Describes a kernel along one axis."""

    extent: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0
    upscale: int = 1

    def reach(self, outputs: range) -> range:
        """Return the inputs under the windows of these outputs. Some may be padding."""
        end = (outputs.stop - 1) * self.stride + self.extent - self.before
        start = outputs.start * self.stride - self.before
        return range(start // self.upscale, -(-end // self.upscale))

    def input_size(self, outputs: int) -> int:
        padded = (outputs - 1) * self.stride + self.extent
        return -(-(padded - self.before - self.after) // self.upscale)


@dataclass(frozen=True)
class Input:
    feature_map: FeatureMap
    windows: tuple[Window, Window] | None = (Window(), Window())  # None if any block reads all.
    depth_step: int | None = None  # If all channels are summed, they are read this many at a time.


@dataclass(frozen=True)
class Operation:
    """Describes one operation. On the U85 that may be a chain, with the inputs of every member."""

    position: int  # Of the word that starts it, or its first member.
    inputs: list[Input]
    output: FeatureMap | None
    size: Size  # Of the output, before any transpose.
    block: Size
    is_reordered: bool  # Whether the output is stored transposed or reversed.
    blockdep: int  # How many blocks of the operation before it may be unwritten when it starts.
    blockdep_position: int  # Of the word that set that.


@dataclass(frozen=True)
class Transfer:
    """Describes a DMA transfer. Each range of bytes comes with its region."""

    position: int
    reads: list[tuple[int, range]]
    writes: list[tuple[int, range]]


@dataclass(frozen=True)
class Wait:
    opcode: int  # DMA_WAIT or KERNEL_WAIT.
    remaining: int  # This many transfers or operations may still be running after it.


Command = Operation | Transfer | Wait


class _Registers(dict[int, int]):
    def __init__(self, is_u85: bool) -> None:
        super().__init__()
        self.is_u85 = is_u85

    def bits(self, register: int, low: int, count: int = 1) -> int:
        return self.get(register, 0) >> low & (1 << count) - 1

    def sizes(self, registers: Size) -> Size:
        height, width, depth = (self[register] + 1 for register in registers)
        return height, width, depth

    def is_in_memory(self, owner: int) -> bool:
        """Return False for a scalar, for a chain's buffer, and for sums that are not output."""
        if not self.is_u85:
            return not (owner == _IFM2 and self.bits(_IFM2_BROADCAST, 7))
        is_kept = owner == _OFM and self.bits(_ACC_FORMAT, 6)
        return not (self.bits(_PRECISION[owner], 14, 2) or is_kept)

    @property
    def is_chained(self) -> bool:
        return self.is_u85 and self.bits(_PRECISION[_OFM], 14, 2) == 2

    def feature_map(self, owner: int, size: Size) -> FeatureMap:
        across, down, deep = (self[_STRIDES + owner + axis] for axis in range(3))
        return FeatureMap(
            region=self.bits(_REGION + owner, 0, 3),
            size=size,
            bases=(self[_BASE + owner], self[_BASE + owner + 2]),
            wrap=self[_TILE_HEIGHT + owner] + 1,
            strides=(down, across, deep),
            element_bytes=1 << self.bits(_PRECISION[owner], 1 if owner == _OFM else 2, 2),
            has_bricks=bool(self.bits(_PRECISION[owner], 6)),
        )

    def windows(self) -> tuple[Window, Window]:
        upscale = 2 if self[_UPSCALE] else 1
        down = 1 + self.bits(_KERNEL_STRIDE, 1) + 2 * self.bits(_KERNEL_STRIDE, 9)
        across = 1 + self.bits(_KERNEL_STRIDE, 0) + 2 * self.bits(_KERNEL_STRIDE, 6)
        return (
            Window(self[_KERNEL_HEIGHT] + 1, down, self[_PAD_TOP], self[_PAD_BOTTOM], upscale),
            Window(self[_KERNEL_WIDTH] + 1, across, self[_PAD_LEFT], self[_PAD_RIGHT], upscale),
        )

    def depth_step(self) -> int:
        """Return the most input channels that a convolution reads at a time."""
        if self.bits(_KERNEL_STRIDE, 2):  # The "part kernel" order.
            return 16
        if self.is_u85:
            return 128 if self.bits(_WEIGHT_FORMAT, 4) else 64
        return 16 if self.bits(_PRECISION[_IFM], 2, 2) == 1 else 32


def _decoded(words: Array) -> Iterator[tuple[int, int, int]]:
    """Yield each command's position and opcode, and its payload or else its parameter."""
    numbered = enumerate(words.astype("<i4").tolist())
    for position, word in numbered:
        yield position, word & 0xFFFF, next(numbered)[1] if word & _LONG else word >> 16 & 0xFFFF


def read_commands(words: Array, is_u85: bool) -> Iterator[Command]:
    registers, chained = _Registers(is_u85), list[Input]()
    start, blockdep_position = None, 0
    for position, opcode, value in _decoded(words):
        if opcode >= _FIRST_REGISTER:
            registers[opcode] = value
            blockdep_position = position if opcode == _BLOCKDEP else blockdep_position
        elif opcode in (DMA_WAIT, KERNEL_WAIT):
            yield Wait(opcode, value)
        elif opcode == _DMA_START:
            yield _transfer(registers, position)
        elif opcode in (_CONV, _DEPTHWISE, _POOL, _ELEMENTWISE, _RESIZE):
            size, start = registers.sizes(_OFM_SIZE), start or position
            chained += _inputs(registers, opcode, value, size)
            if not registers.is_chained:
                yield Operation(
                    start,
                    chained,
                    _output(registers, size),
                    size,
                    registers.sizes(_OFM_BLOCK),
                    is_u85 and bool(registers.bits(_PRECISION[_OFM], 9, 5)),
                    registers[_BLOCKDEP],
                    blockdep_position,
                )
                chained, start = [], None


def edited(words: Array, parameters: Mapping[int, int], inserted: Mapping[int, int]) -> Array:
    """Return a stream with other parameters, and with one more word before some positions."""
    result = words.copy()
    for position, parameter in parameters.items():
        result[position] = int(words[position]) & 0xFFFF | parameter << 16
    for position, opcode, target in _decoded(words) if inserted else ():
        if opcode == _BRANCH:
            result[position + 1] += 4 * sum(4 * place < target for place in inserted)
    return np.insert(result, list(inserted), list(inserted.values()))


def _transfer(registers: _Registers, position: int) -> Transfer:
    """Describe a transfer. Only the U85's GATHER and SCATTER have more than one row."""
    axes = registers.bits(_DMA_REGIONS[0], 9, 2) if registers.is_u85 else 0
    rows, planes = (registers[r] if axes > n else 1 for n, r in enumerate((_DMA_ROWS, _DMA_PLANES)))
    reads, writes = sides = list[tuple[int, range]](), list[tuple[int, range]]()
    for side, (region, address) in enumerate(zip(_DMA_REGIONS, _DMA_ADDRESSES, strict=True)):
        last_row = rows - 1
        if registers.is_u85 and registers.bits(region, 11):
            last_row, first = registers[_DMA_LAST_INDEX], registers[_DMA_INDICES]
            indices = range(first, first + 4 * rows * planes)
            reads.append((registers.bits(_DMA_INDEX_REGION, 0, 3), indices))
        across, down = (registers.get(_DMA_STRIDES + 2 * side + axis, 0) for axis in (0, 1))
        end = registers[address] + last_row * across + (planes - 1) * down + registers[_DMA_LENGTH]
        if not registers.bits(region, 8):  # That is the NPU's own memory, for tables.
            sides[side].append((registers.bits(region, 0, 3), range(registers[address], end)))
    return Transfer(position, reads, writes)


def _output(registers: _Registers, size: Size) -> FeatureMap | None:
    if not registers.is_in_memory(_OFM):
        return None
    order = registers.bits(_PRECISION[_OFM], 11, 3) if registers.is_u85 else 0
    height, width, depth = (size[axis] for axis in _STORED_AXES[order])
    return registers.feature_map(_OFM, (height, width, depth))


def _inputs(registers: _Registers, opcode: int, mode: int, size: Size) -> Iterator[Input]:
    if opcode == _ELEMENTWISE:
        yield from _operands(registers, mode, size)
        return
    if opcode == _RESIZE:  # The kernel's registers hold the size of the input.
        height, width = registers[_KERNEL_HEIGHT] + 1, registers[_KERNEL_WIDTH] + 1
        yield Input(registers.feature_map(_IFM, (height, width, size[2])), None)
        return
    sums_channels = opcode == _CONV or (opcode, mode) == (_POOL, _REDUCE_SUM)
    depth = registers[_IFM_DEPTH] + 1 if sums_channels else size[2]
    if registers.is_in_memory(_IFM):
        down, across = windows = registers.windows()
        x = registers.feature_map(
            _IFM, (down.input_size(size[0]), across.input_size(size[1]), depth)
        )
        yield Input(x, windows, registers.depth_step() if sums_channels else None)
    if registers.is_u85 and (opcode, mode) == (_CONV, 1):  # The weights are a feature map.
        yield Input(registers.feature_map(_IFM2, (1, size[2], depth)), None)
    elif registers.is_u85 and registers.bits(_ACC_FORMAT, 4, 2) == 2:  # So are the first sums.
        yield Input(registers.feature_map(_IFM2, size))


def _operands(registers: _Registers, mode: int, size: Size) -> Iterator[Input]:
    broadcasts = {_IFM: _IFM_BROADCAST, _IFM2: _IFM2_BROADCAST}
    for owner in (_IFM,) if mode in _UNARY else (_IFM, _IFM2):
        if registers.is_in_memory(owner):
            height, width, depth = (
                1 if registers.bits(broadcasts[owner], axis) else size[axis] for axis in range(3)
            )
            yield Input(registers.feature_map(owner, (height, width, depth)))
