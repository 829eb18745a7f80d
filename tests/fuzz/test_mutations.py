"""Seeded damage to 0.80 files, ONNX files and firmware."""

import struct

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import (
    exercise_onnx,
    exercise_tflite,
    exercise_tosa,
    onnx_seeds,
    tflite_seeds,
)
from tests.serial.tables import model_of
from tests.serial.upgrade.cases import CASES
from tests.serial.upgrade.files import SCHEMA, file_of
from tosa_tools import UnreadableFileError, convert
from tosa_tools.serial.decoding import decode

OLDER = [case.data for case in CASES.values()]
NUMBERS = [0, 1, -1, 2, 255, 2**15 - 1, 2**31 - 1, -(2**31)]


def mutated(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        position = random.randrange(len(data) // 4) * 4
        if random.random() < 0.5:
            data[position + random.randrange(4)] ^= 1 << random.randrange(8)
        else:
            struct.pack_into("<i", data, position, random.choice(NUMBERS))
    return bytes(data)


def rewired(data, random):
    """Damage that leaves the flatbuffer sound, so that it reaches the upgrade."""
    root = decode(SCHEMA, data)
    block = random.choice(root["regions"][0]["blocks"])
    names = [tensor["name"] for tensor in block["tensors"]]
    for _ in range(random.randint(1, 3)):
        operator, tensor = random.choice(block["operators"]), random.choice(block["tensors"])
        table, field, choice = random.choice(
            [
                (operator, "op", random.randrange(75)),
                (operator, "inputs", random.choices(names, k=random.randrange(5))),
                (operator, "outputs", random.choices(names, k=random.randrange(3))),
                (tensor, "type", random.randrange(14)),
                (tensor, "shape", random.choices(NUMBERS, k=random.randrange(5))),
                (tensor, "variable", True),
            ]
        )
        table[field] = choice
    return file_of(regions=root["regions"])


@pytest.mark.parametrize("damage", [mutated, rewired])
@settings(max_examples=10 * settings().max_examples)
@given(st.randoms(use_true_random=True))
def test_a_damaged_0_80_file_gets_a_verdict_or_a_refusal(damage, random):
    exercise_tosa(damage(random.choice(OLDER), random))


def test_every_cut_of_a_0_80_file_is_noticed():
    data = CASES["dense int8"].data
    for length in range(len(data)):
        with pytest.raises(UnreadableFileError):
            model_of(data[:length])


@given(st.randoms(use_true_random=True))
def test_a_damaged_onnx_file_is_converted_or_refused(random):
    exercise_onnx(mutated(random.choice(onnx_seeds()), random))


def test_the_onnx_seeds_convert():
    for seed in onnx_seeds():
        assert convert(onnx.load_from_string(seed)).validate().ok


@settings(max_examples=10 * settings().max_examples)
@given(st.randoms(use_true_random=True))
def test_damaged_firmware_runs_or_is_refused(random):
    exercise_tflite(mutated(random.choice(tflite_seeds()), random))
