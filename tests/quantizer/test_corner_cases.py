"""Tests models that mix integers and floats, and values at the ends of their quantised range."""

import numpy as np
import pytest

import tosa_tools
from tests.support.models import check, make_model, node, random, refusal, run_onnxruntime
from tests.support.onnx_text import parse
from tests.support.quantized import assert_integer_only, run_real, snr_db, stored

f32 = np.float32
SHAPE = (1, 4, 6, 6)
CONSTANTS = {
    "s": f32(0.05),
    "fine": f32(0.002),
    "z": np.int8(3),
    "w": random((4, 4, 3, 3)) / 6,
    "wq": random((4, 4, 3, 3), np.int8),
    "mq": random((6, 5), np.int8),
    "ws": f32(0.004),
    "each": f32([0.02, 0.03, 0.05, 0.04]),
    "points": np.int8([0, 5, -9, 1]),
}


def rounded(source, result, scale="s", point="z"):
    return [
        node("QuantizeLinear", [source, scale, point], [f"{result}_q"]),
        node("DequantizeLinear", [f"{result}_q", scale, point], [result]),
    ]


def build(nodes, inputs, outputs=("y",), **constants):
    return make_model(nodes, inputs, outputs, CONSTANTS | constants, opset=21)


def accuracy(model, converted, inputs, output="y"):
    return snr_db(run_real(converted, inputs)[output], run_onnxruntime(model, inputs)[output])


def calibrated(model, data, bits="int16", target="integer", **options):
    return tosa_tools.convert(
        model, quantize=bits, calibration=data, target=target, min_snr=0, **options
    )


@pytest.mark.parametrize("target", ["integer", "ethos-u55"])
@pytest.mark.parametrize(
    ("op_type", "weights", "factor"),
    [("ConvInteger", "wq", f32([1, 2, -3, 4]).reshape(4, 1, 1)), ("MatMulInteger", "mq", f32(1))],
)
def test_an_integer_product_that_is_cast_and_scaled(op_type, weights, factor, target):
    inputs = {"x": random(SHAPE, np.int8)}
    nodes = [
        node(op_type, ["x", weights, "z"], ["sums"]),
        node("Cast", ["sums"], ["real"], to=1),
        node("Mul", ["real", "factor"], ["y"]),
    ]
    model = build(nodes, inputs, factor=factor * f32(1e-5))
    converted = tosa_tools.convert(model, target=target)
    assert accuracy(model, converted, inputs) > 90
    assert_integer_only(converted, inputs)
    nodes.append(node("QuantizeLinear", ["y", "s", "z"], ["q"]))
    check(build(nodes, inputs, ["q"], factor=factor * f32(1e-5)), inputs, atol=1, target=target)


def test_a_sum_that_the_model_leaves_in_float_keeps_its_precision():
    inputs = {"x": random(SHAPE) / 4}
    weights = node("DequantizeLinear", ["wq", "ws"], ["kernel"])
    model = build([*rounded("x", "a"), weights, node("Conv", ["a", "kernel"], ["y"])], inputs)
    assert accuracy(model, tosa_tools.convert(model, target="integer"), inputs) > 90


def test_an_int32_of_unknown_size_is_not_rounded_away_in_silence():
    inputs = {"x": random((8,), np.int8), "n": np.arange(-4, 4, dtype=np.int32)}
    nodes = [
        node("DequantizeLinear", ["x", "fine", "z"], ["a"]),
        node("Cast", ["n"], ["b"], to=1),
        node("Add", ["a", "b"], ["sum"], name="add"),
        node("QuantizeLinear", ["sum", "s", "z"], ["y"]),
    ]
    model = build(nodes, inputs)
    check(model, inputs, atol=1)
    assert [error.node for error in refusal(model, target="integer").errors] == ["add"]


@pytest.mark.parametrize("target", ["generic", "integer"])
def test_activations_with_a_scale_for_each_channel(target):
    inputs = {"x": random(SHAPE, np.int8)}
    nodes = [
        node("DequantizeLinear", ["x", "each", "points"], ["a"]),
        node("Relu", ["a"], ["b"]),
        node("QuantizeLinear", ["b", "other", "points"], ["y"]),
    ]
    check(build(nodes, inputs, other=f32([0.04, 0.07, 0.1, 0.01])), inputs, atol=1, target=target)


@pytest.mark.parametrize(("low", "high"), [(0.02, 0.17), (-0.2, -0.13), (7, 8)])
def test_a_clip_between_or_beyond_the_steps_of_its_input(low, high):
    inputs = {"x": random(SHAPE, np.int8)}
    nodes = [
        node("DequantizeLinear", ["x", "s", "z"], ["a"]),
        node("Clip", ["a", "low", "high"], ["b"]),
        node("MaxPool", ["b"], ["c"], kernel_shape=[1, 2]),
        node("QuantizeLinear", ["c", "step", "z"], ["y"]),
    ]
    model = build(nodes, inputs, low=f32(low), high=f32(high), step=f32(abs(high) / 70))
    check(model, inputs, atol=1, target="integer")


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize("step", [1e-5, 1e-12])
def test_scales_far_apart_saturate(dtype, step):
    inputs = {"x": np.array([-128, -1, 3, 4, 127], np.int8)}
    nodes = [
        node("DequantizeLinear", ["x", "coarse", "z"], ["a"]),
        node("QuantizeLinear", ["a", "step", "point"], ["y"]),
    ]
    model = build(nodes, inputs, coarse=f32(100), step=f32(step), point=dtype(100))
    check(model, inputs, atol=0, target="integer")


def test_float_work_around_a_quantized_model():
    inputs = {"x": random(SHAPE)}
    core = [*rounded("x", "a"), node("Relu", ["a"], ["b"]), *rounded("b", "c")]
    after = build([*core, node("Softmax", ["c"], ["y"], name="after")], inputs)
    assert [origin.node for origin in check(after, inputs, atol=0.01).float_nodes] == ["after"]
    assert accuracy(after, tosa_tools.convert(after, target="integer"), inputs) > 60
    raw = {"raw": inputs["x"]}
    before = build([node("Sub", ["raw", "s"], ["x"], name="before"), *core], raw, ["c"])
    (error,) = refusal(before, target="integer").errors
    assert error.node == "before" and "calibration=DATA" in error.hint
    assert accuracy(before, calibrated(before, {"raw": random((9, *SHAPE))}), raw, "c") > 40


@pytest.mark.parametrize("target", ["generic", "integer"])
def test_calibration_completes_a_partly_quantized_model(target):
    inputs = {"x": random(SHAPE)}
    nodes = [
        *rounded("x", "a"),
        node("DequantizeLinear", ["wq", "ws"], ["kernel"]),
        node("Conv", ["a", "kernel"], ["b"]),
        *rounded("b", "c"),
        node("Conv", ["c", "w"], ["y"]),
    ]
    model = build(nodes, inputs)
    converted = calibrated(model, {"x": random((9, *SHAPE))}, target=target)
    assert not converted.float_nodes and accuracy(model, converted, inputs) > 38


def test_an_input_that_is_only_an_output_keeps_its_range():
    inputs = {"x": random((8,)) * 50}
    model = build([node("Identity", ["x"], ["y"])], inputs)
    assert accuracy(model, calibrated(model, {"x": random((9, 8)) * 50}), inputs) > 60


def test_a_clip_far_tighter_than_the_step_of_its_input():
    inputs = {"x": np.sign(random((8,))) * f32(1e6)}
    nodes = [node("Clip", ["x", "low", "high"], ["a"]), node("Abs", ["a"], ["y"])]
    model = build(nodes, inputs, low=f32(-1), high=f32(2))
    assert accuracy(model, calibrated(model, {"x": inputs["x"][None]}), inputs) > 60


def test_a_function_of_an_fp16_state_is_fitted_to_the_range_that_was_seen():
    data = {"x": (random((9, 64)) * 10).astype(np.float16)}
    inputs = {"x": data["x"][0]}
    nodes = [node("Neg", ["x"], ["next"]), node("Elu", ["x"], ["y"])]
    model = build(nodes, inputs, ["y", "next"])
    assert accuracy(model, calibrated(model, data, "int8", states={"x": "next"}), inputs) > 35


def test_an_integer_state_stays_as_it_is():
    inputs = {"x": random((2,)), "count": np.zeros(1, np.int32)}
    nodes = [node("Relu", ["x"], ["y"]), node("Add", ["count", "one"], ["next"])]
    model = build(nodes, inputs, ["y", "next"], one=np.int32(1))
    converted = calibrated(model, {"x": random((9, 2))}, states={"count": "next"})
    assert converted.inputs[1].scale is None and run_real(converted, inputs)["next"] == 1


@pytest.mark.parametrize("bits", ["int8", "int16"])
@pytest.mark.parametrize("count", [44, 200])
def test_indices_that_come_as_floats_stay_whole(bits, count):
    inputs = {"x": np.arange(count, dtype=f32)}
    nodes = [node("Cast", ["x"], ["at"], to=6), node("Gather", ["table", "at"], ["y"])]
    model = build(nodes, inputs, table=random((count, 3)))
    assert accuracy(model, calibrated(model, {"x": inputs["x"][None]}, bits), inputs) > 35


@pytest.mark.parametrize(("bits", "least"), [("int8", 25), ("int16", 55)])
@pytest.mark.parametrize("mask", [-1e4, np.finfo(f32).min, -np.inf])
@pytest.mark.parametrize("form", ["product", "where", "causal"])
def test_attention_masks_saturate(form, mask, bits, least):
    inputs = {"x": random((6, 6)), "hidden": np.int32([0, 0, 0, 0, 1, 1])}
    if form == "product":
        mask = max(mask, np.finfo(f32).min)
        masking = [
            node("Cast", ["hidden"], ["flags"], to=1),
            node("Mul", ["flags", "mask"], ["offsets"]),
            node("Add", ["x", "offsets"], ["scores"]),
        ]
    elif form == "where":
        masking = [
            node("Cast", ["hidden"], ["flags"], to=9),
            node("Where", ["flags", "mask", "x"], ["scores"]),
        ]
    else:
        masking, mask = [node("Add", ["x", "mask"], ["scores"])], np.triu(np.full((6, 6), mask), 1)
    model = build([*masking, node("Softmax", ["scores"], ["y"])], inputs, mask=f32(mask))
    data = {"x": random((9, 6, 6)), "hidden": np.tile(inputs["hidden"], (9, 1))}
    converted = calibrated(model, data, bits)
    assert accuracy(model, converted, inputs) > least
    assert_integer_only(converted, stored(converted, inputs))


def test_progress_counts_all_runs_over_the_samples():
    told, model = [], build([node("Relu", ["x"], ["y"])], {"x": random((2,))})
    calibrated(model, {"x": random((3, 2))}, progress=lambda *counts: told.append(counts))
    done, totals = zip(*told, strict=True)
    assert list(done) == sorted(set(done)) and done[:9] == tuple(range(1, 10))
    assert set(totals) == {done[-1]}


@pytest.mark.parametrize("size", [1e-2, 1e-4])
def test_an_fp16_input_takes_a_scale_that_fp16_cannot_hold(size):
    model, data = parse("g (float16[64] x) => (y) { y = Neg (x) }"), random((32, 64)) * size
    options = {"target": "integer", "quantize": "int16", "calibration": {"x": np.float16(data)}}
    x = np.float16(data[0])
    got = tosa_tools.run(tosa_tools.convert(model, **options), {"x": x}, real=True)["y"]
    np.testing.assert_allclose(got, -x, atol=size / 1000)
