"""TFLite models that Vela compiled give the bytes of LiteRT's reference kernels."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tosa_tools
from tests.support.tflite_models import (
    SAME,
    VALID,
    TfliteModel,
    compiled_by_vela,
    reference_outputs,
)
from tosa_tools.devices.ethos_u.simulator.commands import Operation
from tosa_tools.devices.ethos_u.simulator.container import read_firmware
from tosa_tools.devices.ethos_u.simulator.decoding.stream import read_commands
from tosa_tools.devices.ethos_u.simulator.layout import FAST
from tosa_tools.devices.ethos_u.vela.settings import NPU_TARGETS

FAMILIES = "ethos-u55-128", "ethos-u65-512", "ethos-u85-256"
U85S = [name for name in NPU_TARGETS if "u85" in name]


def checked(make, folder, accelerator, *flags, dtype="int8"):
    """Return the operations of the firmware, which has given the right bytes."""
    m = TfliteModel(dtype)
    tflite, sample = m.serialized(make(m)), m.sample()
    path = compiled_by_vela(tflite, folder, accelerator, *flags)
    firmware = read_firmware(path.read_bytes(), "the file")
    names = (x.name for x in firmware.inputs)  # Vela renames the tensors of a GATHER.
    got = tosa_tools.run(path, dict(zip(names, sample.values(), strict=True)))
    for found, expected in zip(
        got.values(), reference_outputs(tflite, sample).values(), strict=True
    ):
        assert len(np.unique(expected)) > 2
        np.testing.assert_array_equal(found, expected, strict=True)
    commands = read_commands(firmware.payload)
    return [each for each in commands if isinstance(each, Operation)]


def convolutions(m):
    x, deep = m.input(1, 11, 13, 3), m.input(1, 5, 6, 150)
    return [
        m.conv(x, m.weights(21, 3, 3, 3), stride=(2, 3)),
        m.conv(x, m.weights(5, 9, 10, 3)),
        m.conv(x, m.weights(9, 5, 3, 3), dilation=(2, 1)),
        m.conv(deep, m.weights(70, 1, 1, 150)),
        m.conv(deep, m.weights(40, 3, 2, 150)),
        m.depthwise(deep, (3, 5), stride=(1, 2)),
        m.depthwise(x, (9, 9)),
    ]


def pools(m):
    x = m.input(1, 12, 10, 19)
    return [
        m.pool("MAX_POOL_2D", x, 3, 2, SAME),
        m.pool("AVERAGE_POOL_2D", x, 3, 1, SAME),
        m.pool("AVERAGE_POOL_2D", x, 9, 1, VALID),
    ]


def elementwise(m):
    a, b, row = m.input(1, 6, 7, 20), m.input(1, 6, 7, 20), m.input(1, 1, 7, 1)
    total = m.binary("ADD", a, b, 1.7 * a.scale)
    return [
        m.binary("MUL", m.binary("SUB", row, total, 2 * a.scale), b, 4 * a.scale),
        m.binary("MAXIMUM", a, row, a.scale),
        m.binary("MINIMUM", a, b, a.scale),
    ]


def movement(m):
    x = m.input(1, 6, 5, 18)
    part = m.moved("SLICE", x, (1, 6, 5, 7), (0, 0, 0, 3), (1, 6, 5, 7))
    joined = m.tensor((1, 6, 5, 25), x.scale)
    return [
        m.moved("TRANSPOSE", x, (1, 18, 6, 5), (0, 3, 1, 2)),
        m.moved("PAD", x, (1, 9, 6, 20), ((0, 0), (1, 2), (0, 1), (2, 0))),
        m.emit("CONCATENATION", [x, part], joined, schema.ConcatenationOptionsT(3)),
    ]


def enlarging(m):
    x, options = m.input(1, 5, 4, 17), schema.ResizeNearestNeighborOptionsT()
    resized = m.moved("RESIZE_NEAREST_NEIGHBOR", x, (1, 10, 8, 17), (10, 8), options=options)
    return [resized, m.transposed_conv(x, 6)]


def tables(m):
    x = m.input(9, 30)
    y, z, w = (m.tensor(x.shape, *pair) for pair in ((2**-8, -128), (2**-7, 0), (2**-8, -128)))
    return [
        m.emit("LOGISTIC", [x], y),
        m.emit("TANH", [x], z),
        m.emit("SOFTMAX", [x], w, schema.SoftmaxOptionsT(1.0)),
    ]


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("accelerator", NPU_TARGETS)
def test_each_size_orders_its_weights_in_its_own_way(accelerator, dtype, tmp_path):
    assert len(checked(convolutions, tmp_path, accelerator, dtype=dtype)) >= 7


@pytest.mark.parametrize("accelerator", FAMILIES)
@pytest.mark.parametrize("make", [pools, elementwise, movement, enlarging, tables])
def test_operations_of_int8(make, accelerator, tmp_path):
    assert checked(make, tmp_path, accelerator)


@pytest.mark.parametrize("accelerator", FAMILIES)
@pytest.mark.parametrize(
    ("make", "dtype"), [(pools, "int16"), (elementwise, "int16"), (convolutions, "uint8")]
)
def test_operations_of_other_types(make, dtype, accelerator, tmp_path):
    assert checked(make, tmp_path, accelerator, dtype=dtype)


def stack(m):
    x = m.conv(m.input(1, 40, 24, 8), m.weights(48, 3, 3, 8))
    return [m.conv(m.depthwise(x, (3, 3)), m.weights(8, 3, 3, 48), stride=(2, 2))]


@pytest.mark.parametrize("accelerator", FAMILIES)
def test_a_cascade_goes_through_rolling_buffers(accelerator, tmp_path):
    operations = checked(stack, tmp_path, accelerator, "--optimise=Size")
    assert any(len(x.feature_map.tiles) > 1 for each in operations for x in each.inputs)


@pytest.mark.parametrize("accelerator", FAMILIES[1:])
def test_dedicated_sram_is_a_region_of_its_own(accelerator, tmp_path):
    operations = checked(stack, tmp_path, accelerator, "--memory-mode=Dedicated_Sram")
    assert any(x.region == FAST for each in operations for x in each.reads)


@pytest.mark.parametrize("accelerator", FAMILIES)
@pytest.mark.parametrize(
    "flags", ["--memory-mode=Sram_Only", "--cop-format=COP2 --separate-io-regions"]
)
def test_other_layouts_of_the_memory(accelerator, flags, tmp_path):
    assert checked(stack, tmp_path, accelerator, *flags.split())


@pytest.mark.parametrize("accelerator", U85S)
def test_the_fast_encoding_and_sparse_weights(accelerator, tmp_path):
    def make(m):
        x, shape = m.input(1, 1, 2, 256), (96, 1, 1, 256)
        kinds = [m.rng.choice([-90, -7, 30, 111], shape), m.weights(*shape) // 16 * 15]
        sparse = m.weights(32, 3, 3, 256) * np.resize([1, 0, 0, 1], 256)
        return [m.conv(x, weights) for weights in (*kinds, m.weights(*shape), sparse)]

    operations = checked(make, tmp_path, accelerator, "--memory-mode=Sram_Only")
    weights = [step.weights for each in operations for step in each.steps]
    assert any(x.is_fast for x in weights) and any(x.order.is_sparse for x in weights)


def test_what_only_the_u85_does(tmp_path):
    def make(m):
        x, a, b = m.input(1, 5, 4, 17), m.input(2, 6, 20), m.input(2, 20, 7)
        options = schema.ResizeBilinearOptionsT(halfPixelCenters=True)
        indices = m.tensor((1, 5, 4), dtype="int32")
        product = m.tensor((2, 6, 7), 20 * a.scale)
        return [
            m.moved("RESIZE_BILINEAR", x, (1, 10, 8, 17), (10, 8), options=options),
            m.moved("GATHER", b, (3, 20, 7), (1, 0, 1), options=schema.GatherOptionsT()),
            m.moved("REVERSE_V2", x, x.shape, [1]),
            m.emit("ARG_MAX", [x, m.integers(3)], indices, schema.ArgMaxOptionsT(2)),
            m.emit("BATCH_MATMUL", [a, b], product, schema.BatchMatMulOptionsT()),
            *elementwise(m),
        ]

    operations = checked(make, tmp_path, FAMILIES[2])
    assert any(len(each.steps) > 1 for each in operations)
    assert {"RESIZE BILINEAR", "CONV by IFM2"} <= {each.name for each in operations}
