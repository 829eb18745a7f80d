"""Vela fuses what we write. Each count is of NPU operations, from the real compiler."""

import numpy as np
import pytest

import tosa_tools
from tests.quantizer.test_calibration import calibrated, samples, unseen_snr
from tests.quantizer.test_wide_operands import between_scales
from tests.support.models import check, count_operators, make_model, node, random, single
from tests.support.vela import compile_for_npu

NPUS = ["ethos-u55", "ethos-u65", "ethos-u85"]
SCALES = {"a": (0.02, np.int8(3)), "b": (0.07, np.int8(-20))}
RESULT = (0.09, np.int8(5))
PROBABILITY = (1 / 256, np.int8(-128))


@pytest.fixture
def operations(tmp_path):
    def count(converted, target):
        converted.save(path := tmp_path / "model.tosa")
        return compile_for_npu(path, target)

    return count


def constants_of(converted, kind, index):
    return [op.inputs[index].data for op in converted.graph.operators() if op.kind == kind]


@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize("kind", ["Add", "Sub"])
@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_a_sum_of_two_tensors_is_one_operation(dtype, kind, target, operations):
    inputs = {name: random((1, 8, 8, 16), dtype, seed) for seed, name in enumerate("ab")}
    scales = SCALES if dtype is np.int8 else {n: (s, dtype(0)) for n, (s, _) in SCALES.items()}
    nodes = [node(kind, ["ra", "rb"], ["r"])]
    model = between_scales(nodes, inputs, scales, result=(0.09, dtype(0)))
    assert operations(check(model, inputs, atol=1, target=target), target) == 1


def test_a_tensor_in_two_sums_is_fused_into_both(operations):
    nodes = [node("Add", ["x", "c"], ["y"]), node("Sub", ["x", "c"], ["z"])]
    model = make_model(nodes, {"x": random((1, 4, 6, 6))}, "yz", {"c": random((1, 4, 6, 6))})
    assert operations(calibrated(model, "int8", target="ethos-u55"), "ethos-u55") == 2


@pytest.mark.parametrize("target", NPUS)
def test_a_16_bit_table_is_one_look_up(target, operations):
    converted = calibrated(single("Tanh", {"x": random((1, 4, 6, 6))}), target=target)
    assert count_operators(converted)["TABLE"] == 1
    assert operations(converted, target) <= 3  # The index, the look-up and the output's scale.


@pytest.mark.parametrize("classes", [2, 12, 1000])
@pytest.mark.parametrize("step", [0.01, 0.15])
def test_an_8_bit_softmax_loads_no_16_bit_table(step, classes):
    logits = random((6, classes), np.int8)
    logits[:3] = np.array([[40], [50], [60]])  # Many equal small terms add up their errors.
    logits[:3, 0] = 127
    nodes, inputs = [node("Softmax", ["ra"], ["r"])], {"a": logits}
    model = between_scales(nodes, inputs, {"a": (step, np.int8(9))}, result=PROBABILITY)
    converted = check(model, inputs, atol=1, target="ethos-u55")
    assert {table.size for table in constants_of(converted, "TABLE", 1)} == {256}


def test_quantized_weights_are_stored_as_they_are():
    inputs, weights = {"a": random((1, 32), np.int8)}, random((32, 8), np.int8) // 16
    scales = {"a": SCALES["a"], "w": (0.01, np.int8(0))}
    nodes = [node("MatMul", ["ra", "rw"], ["r"])]
    model = between_scales(nodes, inputs, scales, {"w": weights}, RESULT)
    (written,) = constants_of(check(model, inputs, atol=1, target="ethos-u55"), "CONV2D", 1)
    np.testing.assert_array_equal(written[:, 0, 0], weights.T)


@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize("kind", ["GlobalAveragePool", "ReduceMean"])
def test_a_mean_over_an_image_is_one_operation(kind, target, operations):
    inputs = {"a": random((1, 16, 7, 7), np.int8)}
    nodes = [node(kind, ["ra", "axes"][: 1 + (kind == "ReduceMean")], ["r"])]
    axes, result = {"axes": np.array([2, 3])}, (0.005, np.int8(0))
    model = between_scales(nodes, inputs, {"a": SCALES["a"]}, axes, result)
    check(model, inputs, atol=1, target=target)
    assert operations(tosa_tools.convert(model, target=target, io_layout="nhwc"), target) == 1


def test_a_pool_and_a_classifier_stay_8_bit():
    nodes = [
        node("Relu", ["x"], ["positive"]),
        node("Add", ["positive", "offset"], ["features"]),
        node("GlobalAveragePool", ["features"], ["mean"]),
        node("Flatten", ["mean"], ["flat"]),
        node("MatMul", ["flat", "w"], ["y"]),
    ]
    constants = {"w": random((4, 3)), "offset": np.float32([0, 3, 6, 9]).reshape(4, 1, 1)}
    converted = calibrated(make_model(nodes, {"x": samples(1, 0)[0]}, constants=constants), "int8")
    readers = [op for op in converted.graph.operators() if op.kind in ("AVG_POOL2D", "CONV2D")]
    assert [op.inputs[0].dtype.bits for op in readers] == [8, 8]


def test_flattening_for_a_dense_layer_needs_no_transpose():
    nodes = [
        node("Conv", ["x", "k"], ["conv"]),
        node("Relu", ["conv"], ["features"]),
        node("Flatten", ["features"], ["flat"]),
        node("MatMul", ["flat", "w"], ["y"]),
    ]
    constants = {"k": random((2, 4, 3, 3)), "w": random((32, 3))}
    model = make_model(nodes, {"x": samples(1, 0)[0]}, constants=constants)
    assert "TRANSPOSE" not in count_operators(calibrated(model, "int8", io_layout="nhwc"))


def recurrent(kind, steps, hidden=8, **attributes):
    rows, directions = {"LSTM": 4, "GRU": 3}[kind] * hidden, 1 + bool(attributes.get("direction"))
    shapes = {
        "w": (directions, rows, 5),
        "r": (directions, rows, hidden),
        "b": (directions, 2 * rows),
    }
    constants = {name: random(shape) / 3 for name, shape in shapes.items()}
    inputs = {"x": random((steps, 1, 5))}
    return single(kind, inputs, constants, hidden_size=hidden, **attributes), inputs["x"].shape


@pytest.mark.parametrize(
    ("kind", "most", "direction"), [("LSTM", 13, {"direction": "bidirectional"}), ("GRU", 14, {})]
)
def test_operations_for_each_step_of_a_recurrence(kind, most, direction, operations):
    counts = []
    for steps in (4, 8):
        model, shape = recurrent(kind, steps, **direction)
        converted = calibrated(model, data={"x": samples(24, 1, shape)}, target="ethos-u55")
        counts.append(operations(converted, "ethos-u55"))
    assert (counts[1] - counts[0]) / 4 <= most
    assert len({table.tobytes() for table in constants_of(converted, "TABLE", 1)}) == 1
    assert len({bias.tobytes() for bias in constants_of(converted, "CONV2D", 2)}) <= 3
    assert unseen_snr(model, converted, samples(4, 2, shape)) > 36


@pytest.mark.parametrize(("bits", "size", "least"), [("int8", 1, 33), ("int16", 2, 60)])
def test_an_embedding_is_stored_as_it_is_read(bits, size, least):
    table = random((500, 64)) * np.geomspace(0.1, 1, 500, dtype=np.float32)[:, None]
    table[-1] *= 20
    nodes = [node("Gather", ["table", "x"], ["rows"]), node("Tanh", ["rows"], ["y"])]
    model = make_model(nodes, {"x": np.arange(20)}, constants={"table": table})
    ids = np.random.default_rng(0).integers(0, 499, (24, 20))
    converted = calibrated(model, bits, {"x": ids})
    assert len(converted.to_bytes()) < table.size * size + 7000
    assert unseen_snr(model, converted, ids[:4]) > least


def test_an_npu_that_must_transpose_is_pointed_out():
    model = single("Conv", {"x": samples(1, 0)[0]}, {"k": random((2, 4, 3, 3))})
    (warning,) = calibrated(model, target="ethos-u55").warnings
    assert "transpose 'x', 'y'" in warning
    assert "io_layout='nhwc'" in warning
    assert not calibrated(model, target="ethos-u55", io_layout="nhwc").warnings


def test_a_graph_too_large_for_vela_is_pointed_out(monkeypatch):
    monkeypatch.setattr("tosa_tools.devices.ethos_u.advice.LARGE_GRAPH", 100)
    model, shape = recurrent("LSTM", 10, hidden=2)
    (*_, warning) = calibrated(model, data={"x": samples(1, 1, shape)}, target="ethos-u85").warnings
    assert "minutes to compile" in warning
