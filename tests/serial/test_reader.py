import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.serial.tables import ABS, block, file_of, model_of, op, shape, tensor, varied_file
from tosa_tools import UnreadableFileError
from tosa_tools.serial.dump import dump
from tosa_tools.spec.types import DType

VARIED = varied_file()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "a TFLite model"),
        (b"\x08\x09\x12\x07pytorch", "an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\xff" * 40, "lacks the identifier"),
        (VARIED[:100], "cut short"),
        (VARIED.replace(b"state", b"st\xffte"), "not UTF-8"),
        (VARIED.replace(b"state\0", b"state!"), "has no end"),
        (struct.pack("<I4sHHi", 12, b"TOSA", 4, 4, 4), "no version stamp"),
        (struct.pack("<I4sHHi", 12, b"TOSA", 3, 4, 4), "impossible size"),
        (struct.pack("<I4s4Hi", 16, b"TOSA", 6, 4, 4, 0, 8), "outside the table"),
        (file_of(block(ABS), version=(2, 0, 0, False)), "is TOSA 2.0"),
        (file_of(block(ABS, name="n" * 2000)), "more than 1024 characters"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_an_unreadable_file_gets_its_cause(data, cause):
    with pytest.raises(UnreadableFileError, match=f"model.tosa.*{cause}"):
        model_of(data)


def test_every_cut_is_noticed():
    assert model_of(VARIED).validate().ok
    for length in range(len(VARIED)):
        with pytest.raises(UnreadableFileError):
            model_of(VARIED[:length])


def exercise(data):
    with suppress(UnreadableFileError):
        model = model_of(bytes(data))
        assert dump(model.graph)
        if model.validate().ok:
            assert model_of(model.to_bytes()).validate().ok


@settings(max_examples=10 * settings().max_examples)
@given(st.randoms(use_true_random=True))
def test_a_mutated_file_gets_a_verdict_or_a_refusal(random):
    data = bytearray(VARIED)
    for _ in range(random.randint(1, 3)):
        position = random.randrange(len(data) // 4) * 4
        if random.random() < 0.5:
            data[position + random.randrange(4)] ^= 1 << random.randrange(8)
        else:
            word = random.choice([0, 1, -1, 2**31 - 1, -(2**31), random.randrange(100)])
            struct.pack_into("<i", data, position, word)
    exercise(data)


@pytest.mark.parametrize(
    "amplifier",
    [
        block(*[op("CONCAT", "x " * 500, "y")] * 500),
        block(*[op("ABS", "x", "y", "text" * 50_000)] * 5000),
        block(ABS, tensors=[tensor("w", data=bytes(100_000))] * 200),
    ],
    ids=["lists", "text", "data"],
)
def test_shared_offsets_cannot_amplify_a_small_file(amplifier):
    with pytest.raises(UnreadableFileError, match="far more"):
        model_of(file_of(amplifier))


def constant_file(**fields):
    return file_of(block(op("CONST", "", "y"), inputs="", tensors=[tensor("y", **fields)]))


def constant_of(data):
    return model_of(data).graph.main.outputs[0].data


def test_a_constant_is_a_read_only_view_of_the_file():
    data = constant_file(data=np.float32([1, 2]))
    found = constant_of(data)
    assert found.tolist() == [1, 2] and not found.flags.writeable
    assert np.shares_memory(found, np.frombuffer(data, np.uint8))


@pytest.mark.parametrize(
    ("dtype", "stored", "expected"),
    [
        ("INT4", b"\x7f\x08", [-1, 7, -8]),
        ("INT48", b"\xfe" + b"\xff" * 5 + bytes(5) + b"\x01", [-2, 1 << 40]),
        ("BOOL", b"\x00\x02", [False, True]),
        ("INT8", b"\xff" + bytes(7), [-1]),
    ],
)
def test_elements_of_each_odd_layout(dtype, stored, expected):
    found = constant_of(constant_file(dtype=dtype, shape=[len(expected)], data=stored))
    assert found.tobytes() == np.array(expected, DType(dtype).numpy).tobytes()


def test_data_out_of_line():
    data = constant_file(offset=1000, size=8).ljust(1000, b"\0") + np.float32([3, 4]).tobytes()
    assert constant_of(data).tolist() == [3, 4]
    with pytest.raises(UnreadableFileError, match="data of 'y'"):
        model_of(data[:-1])


@pytest.mark.parametrize("version", [(1, 0, 2, False), (1, 0, 0, True), (1, 1, 0, True)])
def test_draft_stamps_and_newer_optional_fields(version):
    library = {"_major": 2026, "_minor": 11, "_micro": 0, "_modifier": "dev"}
    newer = {"software_version": library, "compatibility": {"min_reader_version": library}}
    assert model_of(file_of(block(ABS), version=version, **newer)).validate().ok


def test_a_shape_may_be_an_input_and_an_output():
    shapes = [{"name": "x", "rank": 1}, shape("y", 3, 4)]
    model = model_of(file_of(block(op("CONST_SHAPE", "", "y"), shapes=shapes)))
    assert model.validate().ok
    assert [(i.dtype, i.shape) for i in model.inputs + model.outputs] == [
        *(("SHAPE", (1,)), ("SHAPE", (2,)))
    ]


@pytest.mark.parametrize(("size", "valid"), [(0, True), (8, True), (16, False)])
def test_an_empty_shape_may_be_padded(size, valid):
    shapes = [{"name": "y", "rank": 0, "data": bytes(size)}]
    model = model_of(file_of(block(op("CONST_SHAPE", "", "y"), inputs="", shapes=shapes)))
    assert model.validate().ok is valid


def test_only_the_result_of_const_is_a_constant():
    stored = [tensor("x", data=bytes(8)), tensor("v", variable=True, data=bytes(8))]
    given, variable, _ = model_of(file_of(block(ABS, tensors=stored))).graph.main.values
    assert given.data is None and variable.data is None
    assert variable.variable.initial.tolist() == [0, 0]


def test_absent_attributes_read_as_their_defaults():
    graph = model_of(file_of(block(op("CONV2D", "x", "y", acc_type="FP32")))).graph
    attributes = graph.main.operators[0].attributes
    assert attributes["pad"] == () and attributes["local_bound"] is False
    assert attributes["acc_type"] is DType.FP32
