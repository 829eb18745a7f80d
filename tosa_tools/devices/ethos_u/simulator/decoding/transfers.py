"""Turns the registers of the DMA controller into a transfer."""

import numpy as np

from tosa_tools.devices.ethos_u.simulator.commands import Transfer
from tosa_tools.devices.ethos_u.simulator.layout import TABLE_BYTES, TABLES, FeatureMap, Size
from tosa_tools.devices.ethos_u.simulator.registers import Registers
from tosa_tools.devices.ethos_u.simulator.traps import unknown

_INDEX = np.dtype("<i4")


def read_transfer(registers: Registers, position: int) -> Transfer:
    return (_of_u85 if registers.is_u85 else _of_u55)(registers, position)


def _size(registers: Registers, side: str) -> Size:
    """Return the planes, the rows and the bytes of a row."""
    axes = 1 + registers.bits(f"DMA_{side}_REGION", 9, 2)
    planes = registers["DMA_SIZE1"] if axes > 2 else 1
    rows = registers["DMA_SIZE0"] if axes > 1 else 1
    if axes > 3 or not planes * rows * (length := registers.address("DMA_LEN")):
        raise unknown(f"moves {planes} planes of {rows} rows along {axes} axes, or no bytes")
    return planes, rows, length


def _side(registers: Registers, side: str, size: Size, strides: tuple[int, int]) -> FeatureMap:
    region, address = registers.region(f"DMA_{side}_REGION"), registers.address(f"DMA_{side}")
    if registers.bits(f"DMA_{side}_REGION", 8):
        region = TABLES
        if not registers.is_u85:  # The tables are at the end of the SHRAM.
            address -= registers.configuration.shram_bytes - TABLE_BYTES
    return FeatureMap.plain(region, address, size, strides)


def _of_u55(registers: Registers, position: int) -> Transfer:
    planes, rows, length = size = _size(registers, "DST")
    is_u65 = registers.configuration.npu == "ethos-u65"
    if registers.bits("DMA_SRC_REGION", 8, 3) or (planes * rows > 1 and not is_u65):
        raise unknown("reads the SHRAM, or has strides that this NPU lacks")
    strides = (
        rows * length + registers.stride("DMA_SKIP1") if planes > 1 else 0,
        length + registers.stride("DMA_SKIP0") if rows > 1 else 0,
    )
    source = _side(registers, "SRC", size, (rows * length, length))
    return Transfer(position, source, _side(registers, "DST", size, strides))


def _of_u85(registers: Registers, position: int) -> Transfer:
    planes, rows, length = _size(registers, "SRC")
    gathers, scatters = (registers.bits(f"DMA_{side}_REGION", 11) for side in ("SRC", "DST"))
    if gathers and scatters:
        raise unknown("both gathers and scatters")

    def side(name: str, is_indexed: int) -> FeatureMap:
        count = registers.payload("DMA_IDX_MAX") + 1 if is_indexed else rows
        down = registers.stride(f"DMA_{name}_STRIDE1") if planes > 1 else 0
        across = registers.stride(f"DMA_{name}_STRIDE0") if count > 1 else 0
        return _side(registers, name, (planes, count, length), (down, across))

    indices = None
    if gathers or scatters:
        skip = registers.stride("DMA_IDX_SKIP1") if planes > 1 else 0
        place = registers.region("DMA_IDX_REGION"), registers.address("DMA_IDX")
        strides = rows * _INDEX.itemsize + skip, 0
        indices = FeatureMap.plain(*place, (planes, 1, rows), strides, _INDEX)
    return Transfer(position, side("SRC", gathers), side("DST", scatters), indices, bool(scatters))
