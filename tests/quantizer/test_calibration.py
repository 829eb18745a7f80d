"""Float models, quantised from samples and judged on other samples."""

import numpy as np
import onnx
import pytest
from hypothesis import given

import tosa_tools
from tests.frontend.lowerings.test_recurrent import layers
from tests.support.models import count_operators, make_model, node, random, run_onnxruntime
from tests.support.quantized import FEW_EXAMPLES, assert_integer_only, run_real, snr_db, stored
from tests.support.vela import compile_for_npu

SHAPE = (1, 4, 6, 6)
FUNCTIONS = ["Gelu", "HardSwish", "Softplus", "Atan", "Sin", "Abs", "Neg", "Elu"]
CONSTANTS = {
    "w": random((4, 4, 3, 3)) / 6,
    "dw": random((4, 1, 3, 3)) / 3,
    "m": random((6, 5)),
    "c": random((4, 1, 1)),
    "v": random((6,)) / 4 + 1,
    "pads": np.array([0, 0, 1, 2, 0, 0, 2, 1]),
    "scales": np.array([1, 1, 2, 2], np.float32),
    "two": np.float32(2),
}


def one(op_type, *operands, **attributes):
    return [node(op_type, ["x", *operands], ["y"], **attributes)]


GRAPHS = {
    "conv": one("Conv", "w", pads=[1] * 4),
    "depthwise": one("Conv", "dw", group=4, strides=[2, 2]),
    "transposed": one("ConvTranspose", "w", strides=[2, 2]),
    "dense": one("MatMul", "m"),
    "attention": one("MatMul", "x"),
    "max_pool": one("MaxPool", kernel_shape=[3, 3], pads=[1] * 4, dilations=[2, 1]),
    "average_pool": one("AveragePool", kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1),
    "global_pool": one("GlobalAveragePool"),
    "lp_pool": one("LpPool", kernel_shape=[2, 2]),
    "pad": one("Pad", "pads", "two"),
    "reflect": one("Pad", "pads", mode="reflect"),
    "nearest": one("Resize", "", "scales"),
    "linear": one("Resize", "", "scales", mode="linear"),
    "softmax": one("Softmax"),
    "log_softmax": one("LogSoftmax"),
    "layer_norm": one("LayerNormalization", "v"),
    "prelu": one("PRelu", "c"),
    "scale": one("Mul", "c"),
    "square": one("Pow", "two"),
    **{name.lower(): one(name) for name in FUNCTIONS},
    "gate": [
        node("GlobalAveragePool", ["x"], ["mean"]),
        node("HardSigmoid", ["mean"], ["gate"]),
        node("Mul", ["x", "gate"], ["gated"]),
        node("Concat", ["gated", "x"], ["y"], axis=1),
    ],
}


def samples(count, seed, shape=SHAPE):
    return random((count, *shape), seed=seed).clip(-3, 3)


def calibrated(model, bits="int16", data=None, target="integer", **options):
    data = {"x": samples(24, 1)} if data is None else data
    options = {"min_snr": 0} | options  # These tests judge the accuracy themselves.
    return tosa_tools.convert(model, quantize=bits, calibration=data, target=target, **options)


def unseen_snr(model, converted, batch):
    got = [run_real(converted, {"x": x})["y"] for x in batch]
    return snr_db(np.array(got), [run_onnxruntime(model, {"x": x})["y"] for x in batch])


def long_lstm():
    """An LSTM of 24 steps, and samples for it."""
    weights = {"w": random((1, 64, 8)) / 2, "r": random((1, 64, 16)) / 3}
    nodes = [node("LSTM", ["x", "w", "r"], ["y"], hidden_size=16)]
    return make_model(nodes, {"x": random((24, 1, 8))}, constants=weights), samples(
        32, 1, (24, 1, 8)
    )


@pytest.mark.parametrize(("bits", "least"), [("int8", 24), ("int16", 40)])
@pytest.mark.parametrize("name", GRAPHS)
def test_each_kind_of_operator(name, bits, least):
    model = make_model(GRAPHS[name], {"x": random(SHAPE)}, constants=CONSTANTS, opset=21)
    converted = calibrated(model, bits)
    assert unseen_snr(model, converted, samples(4, 2) * np.float32(0.9)) > least
    assert converted.snr_db["y"] > least
    # Overflow is unpredictable, so no input may cause one, however far out of range it is.
    signs = np.sign(random(SHAPE))
    extremes = [stored(converted, {"x": x * 1e9}) for x in (signs, np.ones(SHAPE), -np.ones(SHAPE))]
    assert_integer_only(converted, stored(converted, {"x": random(SHAPE)}), *extremes)


@FEW_EXAMPLES
@given(layers(activations=False))
def test_recurrent_layers(layer):
    layer.fed, layer.outputs = ("x",), ("y",)
    shape = layer.arrays["x"].shape
    if not layer.arrays.get("lengths", np.ones(1)).any():
        del layer.arrays["lengths"]
    converted = calibrated(layer.model, data={"x": samples(40, 1, shape)})
    assert unseen_snr(layer.model, converted, samples(8, 2, shape)) > 30
    assert_integer_only(converted, stored(converted, {"x": random(shape)}))


def test_an_int8_lstm_keeps_its_recurrence_wide():
    model, data = long_lstm()
    assert unseen_snr(model, calibrated(model, "int8", {"x": data[:24]}), data[24:]) > 36


def test_an_lstm_inside_a_function_is_quantized_like_any_other():
    model, data = long_lstm()
    body = onnx.helper.make_function(
        "own", "Layer", "xwr", "y", model.graph.node, model.opset_import
    )
    weights = {
        tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer
    }
    call = node("Layer", "xwr", "y", domain="own")
    wrapped = make_model([call], {"x": data[0]}, constants=weights, functions=[body])
    plain, inside = (calibrated(each, "int8", {"x": data}) for each in (model, wrapped))
    assert inside.snr_db == plain.snr_db


def test_dynamic_quantization_stays_float_in_a_calibrated_model():
    nodes = [
        node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"], name="dynamic"),
        node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    model = make_model(nodes, {"x": random(SHAPE)})
    converted = calibrated(model, target="generic")
    assert "dynamic" in [origin.node for origin in converted.float_nodes]
    assert unseen_snr(model, converted, samples(4, 2)) > 30


def test_weights_are_rounded_to_suit_correlated_inputs():
    weights = random((100, 16))
    model = make_model(one("MatMul", "m"), {"x": random((8, 100))}, constants={"m": weights})
    walks = random((40, 8, 100)).cumsum(2)
    scales = np.abs(weights).max(0) / 127
    nearest = snr_db(walks[32:] @ (np.rint(weights / scales) * scales), walks[32:] @ weights)
    assert unseen_snr(model, calibrated(model, data={"x": walks[:32]}), walks[32:]) > nearest + 6


def test_a_root_of_a_sum_of_squares_keeps_quiet_signals():
    nodes = [
        node("Mul", ["x", "x"], ["squares"]),
        node("ReduceSum", ["squares", "axes"], ["power"]),
    ]
    model = make_model(
        [*nodes, node("Sqrt", ["power"], ["y"])], {"x": random(SHAPE)}, constants={"axes": [1]}
    )
    assert unseen_snr(model, calibrated(model), samples(4, 2) * np.float32(0.01)) > 30


def test_sixteen_bits_leave_headroom():
    model = make_model(GRAPHS["conv"], {"x": random(SHAPE)}, constants=CONSTANTS)
    assert unseen_snr(model, calibrated(model), samples(24, 1) * np.float32(1.4)) > 40


def test_a_state_that_packs_large_and_small_values_keeps_both():
    inputs = {"x": random((1, 4)), "state": random((2, 4))}
    nodes = [
        node("Split", ["state"], ["h", "c"], num_outputs=2),
        node("Mul", ["c", "decay"], ["kept"]),
        node("Add", ["kept", "x"], ["total"]),
        node("Add", ["h", "x"], ["drive"]),
        node("Mul", ["drive", "small"], ["y"]),
        node("Concat", ["y", "total"], ["next"], axis=0),
    ]
    constants = {"small": np.float32(0.01), "decay": np.float32(0.997)}
    model = make_model(nodes, inputs, ["y", "next"], constants)
    # Without data for it, the state is fed back from zero; this one settles at about 3000.
    data = {"x": np.abs(samples(400, 1, (1, 4))) * 10}
    converted = calibrated(model, data=data, states={"state": "next"})
    entering, leaving = converted.inputs[1], converted.outputs[1]
    assert (entering.dtype, entering.scale, entering.zero_point) == ("INT32", leaving.scale, 0)
    inputs["state"] = np.array([[0.05] * 4, [2000] * 4], np.float32)
    got, wanted = run_real(converted, inputs)["next"], run_onnxruntime(model, inputs)["next"]
    assert min(snr_db(got[0], wanted[0]), snr_db(got[1], wanted[1])) > 40
    wild = {"x": np.full((1, 4), 32767, np.int16), "state": np.full((2, 4), 2**31 - 1, np.int32)}
    assert_integer_only(converted, wild)


def test_a_float_quotient_of_rounded_zeros_has_a_defined_result():
    nodes = [
        node("Abs", ["x"], ["a"]),
        node("Div", ["x", "a"], ["b"]),
        node("Mul", ["b", "z"], ["y"]),
    ]
    model = make_model(nodes, {"x": random(SHAPE), "z": random(SHAPE)})
    data = {"x": samples(8, 1), "z": samples(8, 2)}
    converted = tosa_tools.convert(model, quantize="int8", calibration=data, min_snr=0)
    assert "Div" in [origin.op_type for origin in converted.float_nodes]
    assert not converted.run({"x": data["x"][0] * 1e-6, "z": data["z"][0]})["y"].any()


def test_under_generic_only_the_operator_without_an_integer_form_stays_float():
    nodes = [
        node("Conv", ["x", "w"], ["a"], pads=[1] * 4),
        node("ReduceProd", ["a", "axes"], ["b"], name="product"),
        node("Tanh", ["b"], ["y"]),
    ]
    model = make_model(nodes, {"x": random(SHAPE)}, constants=CONSTANTS | {"axes": [1]})
    converted = calibrated(model, target="generic")
    assert [origin.node for origin in converted.float_nodes] == ["product"]
    assert converted.inputs[0].dtype == "FP32" and count_operators(converted)["TABLE"]
    assert unseen_snr(model, converted, samples(4, 2)) > 30
    with pytest.raises(tosa_tools.ConversionError, match="'product'"):
        calibrated(model)


@pytest.mark.parametrize(
    "data",
    [
        {},
        {"x": np.zeros((0, *SHAPE), np.float32)},
        {"x": np.zeros((3, 4, 6), np.float32)},
        {"x": np.full((2, *SHAPE), np.nan, np.float32)},
        {"z": samples(2, 0)},
    ],
)
def test_bad_calibration_data_names_the_input(data):
    model = make_model(GRAPHS["abs"], {"x": random(SHAPE)})
    with pytest.raises(tosa_tools.UsageError, match="'x'"):
        calibrated(model, data=data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int8"}, "need each other"),
        ({"quantize": "int4", "calibration": {}}, "cannot be 'int4'"),
        ({"states": {"x": "z"}}, "no output is named 'z'"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(tosa_tools.UsageError, match=message):
        tosa_tools.convert(make_model(GRAPHS["abs"], {"x": random(SHAPE)}), **options)


@pytest.mark.parametrize(
    ("sample", "bits", "target"),
    [("keyword_spotter", "int8", "ethos-u85"), ("streaming_lstm", "int16", "ethos-u55")],
)
def test_vela_puts_the_samples_wholly_on_the_npu(sample, bits, target, pytestconfig, tmp_path):
    model = onnx.load(pytestconfig.rootpath / "samples" / f"{sample}.onnx")
    first, *states = tosa_tools.convert(model).inputs
    fed_back = dict(
        zip((s.name for s in states), (o.name for o in model.graph.output[1:]), strict=True)
    )
    data = {first.name: samples(16, 1, first.shape)}
    converted = calibrated(model, bits, data, target, states=fed_back)
    assert min(converted.snr_db.values()) > 20
    converted.save(tmp_path / "model.tosa")
    assert compile_for_npu(tmp_path / "model.tosa", target) > 0
