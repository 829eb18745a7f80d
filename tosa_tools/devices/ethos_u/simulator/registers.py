"""Names the commands and the registers, and holds the registers' values while decoding."""

from collections.abc import Iterator
from enum import IntEnum

from tosa_tools.devices.ethos_u.simulator.payload import Configuration
from tosa_tools.devices.ethos_u.simulator.traps import TrapError
from tosa_tools.spec.types import Array

LONG = 0x4000  # A command with this bit is followed by a word of payload.


class Action(IntEnum):
    STOP = 0x00
    IRQ = 0x01
    CONV = 0x02
    DEPTHWISE = 0x03
    POOL = 0x05
    ELEMENTWISE = 0x06
    RESIZE = 0x07
    DMA_START = 0x10
    DMA_WAIT = 0x11
    KERNEL_WAIT = 0x12
    PMU_MASK = 0x13
    BRANCH = LONG + 0x100


def _numbered(first: int, names: str) -> dict[int, str]:
    """Give consecutive opcodes to these registers. A dash leaves one out."""
    return {first + at: name for at, name in enumerate(names.split()) if name != "-"}


def _of_feature_map(name: str, offset: int, tiles: int, zero_point: int) -> dict[int, str]:
    long = _numbered(LONG + offset, "BASE0 BASE1 BASE2 BASE3 STRIDE_X STRIDE_Y STRIDE_C")
    short = _numbered(tiles, "WIDTH0 HEIGHT0 HEIGHT1 - - REGION") | {zero_point: "ZERO_POINT"}
    return {opcode: f"{name}_{register}" for opcode, register in (long | short).items()}


_OF_ALL = (
    _of_feature_map("IFM", 0x00, 0x10A, 0x109)
    | _of_feature_map("IFM2", 0x80, 0x18A, 0x189)
    | _of_feature_map("OFM", 0x10, 0x11A, 0x118)
    | _numbered(0x100, "PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM IFM_DEPTH IFM_PRECISION - UPSCALE")
    | _numbered(0x111, "OFM_WIDTH OFM_HEIGHT OFM_DEPTH OFM_PRECISION")
    | _numbered(0x115, "BLOCK_WIDTH BLOCK_HEIGHT BLOCK_DEPTH")
    | _numbered(0x120, "KERNEL_WIDTH KERNEL_HEIGHT KERNEL_STRIDE - ACC_FORMAT")
    | _numbered(0x125, "ACTIVATION ACTIVATION_MIN ACTIVATION_MAX WEIGHT_REGION SCALE_REGION")
    | _numbered(0x12F, "BLOCKDEP DMA_SRC_REGION DMA_DST_REGION DMA_SIZE0 DMA_SIZE1")
    | _numbered(0x180, "IFM2_BROADCAST - - - - IFM2_PRECISION")
    | _numbered(LONG + 0x20, "WEIGHT0_BASE WEIGHT0_LENGTH SCALE0_BASE SCALE0_LENGTH OFM_SCALE")
    | _numbered(LONG + 0x30, "DMA_SRC DMA_DST DMA_LEN")
    | _numbered(LONG + 0x90, "WEIGHT1_BASE WEIGHT1_LENGTH")
)
_OF_U55 = (
    _OF_ALL
    | {0x10D: "IFM_IB_END", 0x12D: "AB_START", 0x18D: "IFM2_IB_START"}
    | {0x123: "PARALLEL_MODE", 0x181: "IFM2_SCALAR"}
    | _numbered(LONG + 0x25, "OPA_SCALE OPB_SCALE")
    | _numbered(LONG + 0x33, "DMA_SKIP0 DMA_SKIP1")
    | _numbered(LONG + 0x92, "SCALE1_BASE SCALE1_LENGTH")
)
_OF_U85 = (
    _OF_ALL
    | {0x108: "IFM_BROADCAST", 0x12E: "WEIGHT_FORMAT", 0x134: "DMA_IDX_REGION"}
    | _numbered(0x12A, "RESIZE_X_NUMERATOR RESIZE_Y_NUMERATOR RESIZE_X_OFFSET RESIZE_Y_OFFSET")
    | _numbered(LONG + 0x25, "IFM_SCALE IFM2_SCALE OP_SCALAR")
    | _numbered(LONG + 0x33, "DMA_SRC_STRIDE0 DMA_SRC_STRIDE1 DMA_DST_STRIDE0 DMA_DST_STRIDE1")
    | _numbered(LONG + 0x37, "DMA_IDX DMA_IDX_MAX DMA_IDX_SKIP1")
    | _numbered(LONG + 0x92, "WEIGHT2_BASE WEIGHT2_LENGTH WEIGHT3_BASE WEIGHT3_LENGTH")
    | _numbered(LONG + 0x96, "RESIZE_X_STEP RESIZE_Y_STEP")
)


def split_commands(words: Array) -> Iterator[tuple[int, int, int]]:
    """Yield each command's position, its opcode, and its parameter with any payload above it."""
    numbered = enumerate(words.tolist())
    for position, word in numbered:
        payload = next(numbered, (0, 0))[1] if word & LONG else 0
        yield position, word & 0xFFFF, payload << 16 | word >> 16


def signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


class Registers(dict[str, int]):
    """Maps each register that has been set to its parameter, with any payload above it."""

    def __init__(self, configuration: Configuration) -> None:
        super().__init__()
        self.configuration, self.is_u85 = configuration, configuration.is_u85
        self.names = _OF_U85 if self.is_u85 else _OF_U55

    def __missing__(self, name: str) -> int:
        raise TrapError(f"needs the register {name}, which was never set")

    def bits(self, name: str, low: int, count: int = 1) -> int:
        return self[name] >> low & (1 << count) - 1

    def size(self, name: str) -> int:
        return self[name] + 1

    def payload(self, name: str) -> int:
        return self[name] >> 16

    def address(self, name: str) -> int:
        return self.payload(name) | self.bits(name, 0, 8) << 32

    def stride(self, name: str) -> int:
        return signed(self.payload(name), 32)

    def region(self, name: str) -> int:
        return self.bits(name, 0, 3)

    def integer(self, name: str, is_signed: bool) -> int:
        return signed(self[name], 16) if is_signed else self[name]
