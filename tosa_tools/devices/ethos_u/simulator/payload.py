"""Reads what the driver gets: which NPU the firmware is for, and its command stream."""

from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.serial.decoding import DamageError
from tosa_tools.spec.types import Array

# In the order of their numbers in the CONFIG register.
MAC_COUNTS = {
    "ethos-u55": (32, 64, 128, 256),
    "ethos-u65": (256, 512),
    "ethos-u85": (128, 256, 512, 1024, 2048),
}
_CONFIGURE, RUN, _NOTHING = 1, 2, 5  # The driver's actions in the format COP1.
# Indices of words in the format COP2.
_METADATA_BYTES, _CONFIG, _ADDRESSING = 6, 10, 12
_LOCAL_ADDRESSING = 2


@dataclass(frozen=True)
class Configuration:
    npu: str
    macs: int
    shram_bytes: int  # Of one core. The U85 has no SHRAM.

    @property
    def accelerator(self) -> str:
        return f"{self.npu}-{self.macs}"

    @property
    def is_u85(self) -> bool:
        return self.npu == "ethos-u85"


@dataclass(frozen=True)
class Payload:
    configuration: Configuration
    words: Array
    start: int  # The index of the stream's first word in the payload.
    has_io_regions: bool = False  # The inputs and the outputs are not in the arena.
    data: bytes = b""  # All that the driver is given.


def read_payload(data: memoryview) -> Payload:
    words = np.frombuffer(data[: len(data) // 4 * 4], "<u4")
    if bytes(data[:4]) == b"COP1":
        return replace(_read_actions(words), data=bytes(data))
    if bytes(data[:4]) != b"COP2" or len(words) <= _ADDRESSING:
        raise DamageError("the driver's payload is in neither of the formats COP1 and COP2")
    start = _METADATA_BYTES + 1 + int(words[_METADATA_BYTES]) // 4
    is_local = int(words[_ADDRESSING]) == _LOCAL_ADDRESSING
    return Payload(_configuration(int(words[_CONFIG])), words[start:], start, is_local)


def _read_actions(words: Array) -> Payload:
    at, configuration = 1, None
    while at + 1 < len(words):
        action = int(words[at])
        if action & 0xFF == _CONFIGURE:
            configuration, at = _configuration(int(words[at + 1])), at + 2
        elif action & 0xFF == RUN and configuration:
            length, start = action >> 16 | (action & 0xFF00) << 8, at + 1
            if start + length != len(words):
                raise DamageError("the command stream does not end where the driver's payload does")
            return Payload(configuration, words[start:], start)
        elif action & 0xFF != _NOTHING:
            break
        at += 1
    raise DamageError("the driver's payload does not name an NPU and then run a command stream")


def _configuration(word: int) -> Configuration:
    npu, macs = dict(enumerate(MAC_COUNTS)).get(word >> 28), 1 << (word & 15)
    if npu is None or macs not in MAC_COUNTS[npu]:
        raise DamageError(f"it is for an unknown NPU, product {word >> 28} with {macs} MACs")
    cores = 2 if (npu, macs) == ("ethos-u65", 512) else 1
    return Configuration(npu, macs, 0 if npu == "ethos-u85" else 1024 * (word >> 8 & 0xFF) // cores)
