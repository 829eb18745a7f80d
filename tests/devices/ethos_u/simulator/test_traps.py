"""A sound command stream with one thing changed stops at a trap that says what is wrong."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import tosa_tools
from tests.support.integer_graphs import I8, built
from tosa_tools import ExecutionError, UnreadableFileError
from tosa_tools.api.model import Model
from tosa_tools.devices.ethos_u.simulator.container import read_firmware
from tosa_tools.devices.ethos_u.simulator.layout import ARENA
from tosa_tools.devices.ethos_u.simulator.machine import Simulator
from tosa_tools.devices.ethos_u.simulator.registers import Action, Registers, split_commands
from tosa_tools.devices.ethos_u.simulator.traps import TrapError
from tosa_tools.ir.finalize import finalize

U55, U85 = "ethos-u55-128", "ethos-u85-256"


@cache
def compiled(accelerator):
    def make(g):
        x = g.filtered(g.input(I8, 1, 4, 4, 8), g.data(I8, (16, 3, 3, 8)), pad=(1,) * 4)
        return g.looked_up(g.pooled(x, side=4))

    model = Model(finalize(built(make)[0]))
    return tosa_tools.compile(model, accelerator=accelerator).files["model.tflite"]


def changed(accelerator, name, change):
    """Change the words of each command of this name. A long one's payload is the upper word."""
    firmware = read_firmware(compiled(accelerator), "the file")
    names = Registers(firmware.payload.configuration).names | {x: x.name for x in Action}
    words = firmware.payload.words.copy()
    for position, opcode, value in split_commands(firmware.payload.words):
        if names.get(opcode) == name:
            both = change(value << 16 | opcode)
            words[position] = both & 0xFFFFFFFF
            if opcode & 0x4000:
                words[position + 1] = both >> 32
    return replace(firmware, payload=replace(firmware.payload, words=words))


def run(firmware, **limits):
    return Simulator(firmware, **limits).run([np.ones(x.shape, x.dtype) for x in firmware.inputs])


def parameter(value):
    return lambda words: words & ~0xFFFF0000 | value << 16


def payload_plus(amount):
    return lambda words: words + (amount << 32)


def dropped(words):
    return Action.IRQ


TRAPS = [
    ("IFM_BASE0", payload_plus(1 << 20), r"CONV at byte 0x\w+ .* reads bytes .* of the arena"),
    ("OFM_BASE0", payload_plus(1 << 20), r"writes bytes .* of the arena, which has"),
    ("OFM_REGION", parameter(0), "writes to the constants"),
    ("IFM_REGION", parameter(5), "of region 5, which has 0"),
    ("CONV", dropped, "POOL MAX .* reads bytes of the arena that were never written"),
    ("DMA_START", dropped, "reads bytes of the table memory that were never written"),
    ("DMA_WAIT", dropped, "races with the DMA_START"),
    ("BLOCKDEP", parameter(3), "its BLOCKDEP is 3, and only [0-2] is safe"),
    ("POOL", parameter(15), "has the mode 15, and what the NPU then does is unknown"),
    ("UPSCALE", parameter(3), "UPSCALE mode 3"),
    ("ACTIVATION", parameter(11), "unknown"),
    ("PAD_TOP", lambda words: 0x3FF, "has the opcode 0x3ff"),
    ("PAD_TOP", dropped, "needs the register PAD_TOP, which was never set"),
    ("STOP", dropped, "STOP"),
    ("WEIGHT0_LENGTH", payload_plus(-512), "damaged stream of weights: it is cut short"),
    ("IFM_DEPTH", parameter(0), "weights that are not zero outside its kernel"),
    ("SCALE0_LENGTH", payload_plus(-80), "has scales for 8 of 16 channels"),
]


@pytest.mark.parametrize("accelerator", [U55, U85])
@pytest.mark.parametrize(("name", "change", "words"), TRAPS)
def test_a_trap_names_its_cause(name, change, words, accelerator):
    with pytest.raises(TrapError, match=words):
        run(changed(accelerator, name, change))


def test_an_output_must_be_written():
    firmware = read_firmware(compiled(U55), "the file")
    sizes = firmware.region_bytes
    beyond = replace(firmware.outputs[0], address=sizes[ARENA])
    with pytest.raises(TrapError, match="leaves bytes of output 'y0' unwritten"):
        run(replace(firmware, outputs=[beyond], region_bytes=sizes | {ARENA: sizes[ARENA] + 16}))


def test_a_huge_arena_is_refused_before_it_is_allocated():
    firmware = read_firmware(compiled(U55), "the file")
    with pytest.raises(ExecutionError, match="the memory limit is"):
        run(replace(firmware, region_bytes=firmware.region_bytes | {ARENA: 1 << 40}))


def test_an_endless_loop_meets_the_limit():
    firmware = read_firmware(compiled(U85), "the file")
    words = np.array([Action.BRANCH, 0, Action.STOP], np.uint32)
    with pytest.raises(ExecutionError, match="has taken 9 branches, which is the loop limit"):
        run(replace(firmware, payload=replace(firmware.payload, words=words)), loop_limit=9)


def test_a_file_that_is_cut_short_is_called_damaged():
    data = compiled(U55)
    for length in range(8, len(data) - 64, 37):
        with pytest.raises(UnreadableFileError, match="is damaged"):
            read_firmware(data[:length], "the file")
