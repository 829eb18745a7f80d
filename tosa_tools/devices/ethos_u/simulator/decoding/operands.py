"""Reads from the registers where an operation's inputs and its output are."""

from typing import Any

import numpy as np

from tosa_tools.devices.ethos_u.simulator.commands import Chain, Operand, Scale, Window
from tosa_tools.devices.ethos_u.simulator.layout import BRICK, FeatureMap, Size, Tile
from tosa_tools.devices.ethos_u.simulator.registers import Registers, signed
from tosa_tools.devices.ethos_u.simulator.traps import unknown

_IN_MEMORY, _CHAINED, _NOWHERE = 0, 2, 3  # The kinds of storage on the U85.
_DTYPES = [[np.dtype(f"<{kind}{size}") for size in (1, 2, 4, 8)] for kind in "ui"]


def dtype_of(registers: Registers, owner: str) -> np.dtype[Any]:
    """Return the type of the IFM, the IFM2 or the OFM."""
    name = f"{owner}_PRECISION"
    dtype = _DTYPES[registers.bits(name, 0)][registers.bits(name, 1 if owner == "OFM" else 2, 2)]
    if dtype.itemsize == 8 and not (registers.is_u85 and dtype.kind == "i"):
        raise unknown(f"has an {owner} of {dtype.name}")
    return dtype


def storage_of(registers: Registers, owner: str) -> int:
    return registers.bits(f"{owner}_PRECISION", 14, 2) if registers.is_u85 else _IN_MEMORY


def is_stored(registers: Registers, owner: str) -> bool:
    return storage_of(registers, owner) != _NOWHERE


def place_of(registers: Registers, owner: str, size: Size) -> FeatureMap | Chain:
    if (storage := storage_of(registers, owner)) == _CHAINED:
        return Chain(registers.region(f"{owner}_REGION"))
    if storage != _IN_MEMORY:
        raise unknown(f"has an {owner} with the storage {storage}")
    dtype, layout = dtype_of(registers, owner), registers.bits(f"{owner}_PRECISION", 6, 2)
    strides = registers.stride(f"{owner}_STRIDE_Y"), registers.stride(f"{owner}_STRIDE_X")
    if layout > 1:
        raise unknown(f"has an {owner} in the format {layout}")
    if layout and size[1] > 1 and strides[1] != BRICK * dtype.itemsize:
        raise unknown(f"has an {owner} in NHCWB16 with {strides[1]} bytes between columns")
    brick_stride = registers.stride(f"{owner}_STRIDE_C") if layout else None
    region, tiles = registers.region(f"{owner}_REGION"), _tiles(registers, owner, *size[:2])
    return FeatureMap(region, dtype, size, tiles, strides, brick_stride)


def _tiles(registers: Registers, owner: str, height: int, width: int) -> tuple[Tile, ...]:
    left, tiles = min(registers.size(f"{owner}_WIDTH0"), width), []
    for side, columns in enumerate((range(left), range(left, width))):
        if columns:
            top = min(registers.size(f"{owner}_HEIGHT{side}"), height)
            tiles += [
                Tile(rows, columns, registers.address(f"{owner}_BASE{side + 2 * below}"))
                for below, rows in enumerate((range(top), range(top, height)))
                if rows
            ]
    return tuple(tiles)


def read_operand(
    registers: Registers,
    owner: str,
    size: Size,
    scale: Scale | None = None,
    scalar: int | None = None,
) -> Operand:
    """Describe the IFM or the IFM2. `scalar` has its bits, if it is one."""
    dtype = dtype_of(registers, owner)
    zero_point = registers.integer(f"{owner}_ZERO_POINT", dtype.kind == "i")
    if scalar is None:
        return Operand(place_of(registers, owner, size), dtype, size, zero_point, scale)
    value = signed(scalar, 32 if registers.is_u85 else 16) if dtype.kind == "i" else scalar
    return Operand(value, dtype, (1, 1, 1), zero_point, scale)


def broadcast(registers: Registers, owner: str, size: Size) -> Size:
    axes = registers[f"{owner}_BROADCAST"]
    return 1 if axes & 1 else size[0], 1 if axes & 2 else size[1], 1 if axes & 4 else size[2]


def read_windows(registers: Registers) -> tuple[Window, Window]:
    if (upscale := registers["UPSCALE"]) > 2:
        raise unknown(f"has the UPSCALE mode {upscale}")

    def window(extent: str, before: str, after: str, axis: int) -> Window:
        """The x axis has the lower of each pair of bits."""
        low, high, dilated = (
            registers.bits("KERNEL_STRIDE", bit) for bit in (axis, 6 + 3 * axis, 3 + axis)
        )
        pads = registers.bits(before, 0, 7), registers.bits(after, 0, 8)
        return Window(
            registers.size(extent), 1 + low + 2 * high, *pads, 1 + dilated, 2 if upscale else 1
        )

    return (
        window("KERNEL_HEIGHT", "PAD_TOP", "PAD_BOTTOM", 1),
        window("KERNEL_WIDTH", "PAD_LEFT", "PAD_RIGHT", 0),
    )


def read_streams(registers: Registers, kind: str, count: int) -> tuple[FeatureMap, ...]:
    """Return where the streams of WEIGHT or of SCALE are. An empty one has no address."""
    region = registers.region(f"{kind}_REGION")
    lengths = [registers.payload(f"{kind}{index}_LENGTH") for index in range(count)]
    return tuple(
        FeatureMap.of_bytes(region, length and registers.address(f"{kind}{index}_BASE"), length)
        for index, length in enumerate(lengths)
    )
