"""Narrows models to FP16, and has onnxruntime and Arm's tools judge the files."""

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.support.commands import call, call_json
from tests.support.models import check, random, run_onnxruntime
from tests.support.onnx_text import SAMPLES, parse
from tests.support.vulkan import use_a_driver
from tosa_tools import UsageError
from tosa_tools.quantizer.float16 import search
from tosa_tools.spec.types import DType

X = {"x": random((4, 64))}
W, V = random((64, 64)) / 8, random((64, 64), seed=1) / 8
IMAGE = {"x": random((1, 4, 8, 8))}


def dense(body, **constants):
    """Put the body, from `a` to `b`, between two products."""
    text = f"[first] a = MatMul (x, w)  {body}  [last] y = MatMul (b, v)"
    constants = {name: np.float32(x) for name, x in ({"w": W, "v": V} | constants).items()}
    return parse(f"g (float[4,64] x) => (float[4,64] y) {{ {text} }}", **constants)


def cnn(gain=1.0):
    return parse(
        """g (float[1,4,8,8] x) => (float[1,32,4,4] y, float[1,32,8,8] a) {
            a = Conv <pads = [1,1,1,1]> (x, w)  b = Relu (a)  c = Conv (b, v)
            d = Add (c, b)  y = AveragePool <kernel_shape = [2,2], strides = [2,2]> (d)
        }""",
        w=random((32, 4, 3, 3)) / 6,
        v=random((32, 32, 1, 1)) / 6 * np.float32(gain),
    )


def narrowed(source, inputs=X, **options):
    """Convert, and check both executors to FP16's precision."""
    peak = max(np.abs(x).max() for x in run_onnxruntime(source, inputs).values())
    options = options if "calibration" in options else {"min_snr": 0} | options
    return check(source, inputs, rtol=0, atol=0.01 * peak, float16=True, **options)


def operand_types(model, node):
    operators = (op for op in model.graph.operators() if op.origin and op.origin.node == node)
    return {op.inputs[0].dtype for op in operators if op.kind != "CAST" and op.shuffle is None}


def reasons(model):
    return {each.node: each.reason for each in model.fp32_nodes}


def test_a_cnn_is_fp16_between_fp32_inputs_and_outputs():
    model = narrowed(cnn(), IMAGE)
    assert {port.dtype for port in model.inputs + model.outputs} == {"FP32"}
    operators = list(model.graph.operators())
    assert sum(op.kind == "CAST" for op in operators) == 3
    assert all(op.output.dtype is not DType.FP32 for op in operators if op.kind != "CAST")
    assert {op.attributes.get("acc_type") for op in operators} == {None, DType.FP32}
    assert "nothing was measured" in model.warnings[0]


@pytest.mark.parametrize(
    ("body", "constants"),
    [
        ("[kept] b = Softmax (a)", {}),
        ("c = Mul (a, k)  [kept] b = LayerNormalization (c, g)", {"k": 300, "g": np.ones(64)}),
        ("c = Mul (a, k)  [kept] d = Mul (c, c)  b = Div (d, k)", {"k": 300}),
        ("[kept] c = Mul (a, k)  d = Sigmoid (c)  b = Add (d, a)", {"k": 1e-9}),
        ("[kept] c = Add (a, mask)  b = Relu (c)", {"mask": [0, -1e9] * 32}),
        ("[kept] c = Clip (a, tiny)  b = Sign (c)", {"tiny": 1e-12}),
        ("[kept] c = Add (a, k)  d = Sin (c)  b = Mul (d, small)", {"k": 3000, "small": 0.5}),
    ],
)
def test_what_fp16_is_unsafe_for_stays_fp32_without_any_data(body, constants):
    model = narrowed(dense(body, **constants))
    assert operand_types(model, "kept") == {DType.FP32} and reasons(model)["kept"] == "operator"
    assert operand_types(model, "first") == operand_types(model, "last") == {DType.FP16}


@pytest.mark.parametrize("scale", [1e5, 1e-7])
def test_a_measured_range_keeps_its_operators_in_fp32(scale):
    inputs = {"x": X["x"] * np.float32(scale)}
    source = dense("c = Tanh (a)  b = Add (c, one)", one=1)
    model = narrowed(source, inputs, calibration=inputs)
    assert reasons(model)["first"] == "range"
    # In FP16, a tiny signal would be lost beside the 1.
    assert operand_types(model, "last") == {DType.FP16 if scale > 1 else DType.FP32}
    assert model.snr_db["y"] > 45 and not (scale > 1 and model.warnings)


@pytest.mark.parametrize("trials", [search.MOST_TRIALS, 0])
def test_the_search_finds_what_loses_accuracy(trials, monkeypatch):
    monkeypatch.setattr(search, "MOST_TRIALS", trials)
    source = dense(
        "[up] c = Add (a, k)  [down] b = Sub (c, m)", k=[1000, 999] * 32, m=[1000.5] * 64
    )
    assert not tosa_tools.diff(
        source, tosa_tools.convert(source, float16=True, min_snr=0), inputs=X
    ).ok
    model = narrowed(source, calibration=X)
    assert reasons(model)["up"] == reasons(model)["down"] == "accuracy"
    assert operand_types(model, "last") == {DType.FP16 if trials else DType.FP32}


def test_the_reported_snr_is_the_real_one_and_the_goal_can_be_raised():
    source = dense("b = Relu (a)")
    model = narrowed(source, calibration=X)
    wanted = run_onnxruntime(source, X)["y"]
    real = 10 * np.log10(wanted.var() / np.square(model.run(X)["y"] - wanted).mean())
    assert real - 4 < model.snr_db["y"] < real + 0.5
    exact = narrowed(source, calibration=X, min_snr=100)
    assert exact.warnings == ["no operator could become FP16"]


@pytest.mark.parametrize("size", [8, 64])
@pytest.mark.parametrize("offsets", [np.arange(64) * 10, [1013, 20, 50]], ids=["anchors", "units"])
def test_one_sample_does_not_take_constants_for_signal(offsets, size):
    text = f"g (float[1, {size}] x) => (y) {{ a = MatMul (x, w)  y = Add (a, c) }}"
    source = parse(text, w=W[:size, : len(offsets)].copy(), c=np.float32(offsets))
    data = random((32, 1, size), seed=1)
    model = tosa_tools.convert(source, float16=True, calibration={"x": data[0]})
    wanted = np.array([run_onnxruntime(source, {"x": x})["y"] for x in data])
    got = np.array([model.run({"x": x})["y"] for x in data])
    real = 10 * np.log10(wanted.var(0).mean() / np.square(got - wanted).mean())
    assert real > 45 and model.snr_db["y"] < real + 3


@pytest.mark.parametrize("rnn", ["unroll", "loop"])
def test_a_recurrent_layer_stores_its_weights_once(rnn):
    source = onnx.load(SAMPLES / "keyword_spotter.onnx")
    plain = tosa_tools.convert(source, rnn=rnn)
    model = narrowed(source, {port.name: random(port.shape) for port in plain.inputs}, rnn=rnn)

    def weight_bytes(model):
        return sum(op.output.data.nbytes for op in model.graph.operators() if op.kind == "CONST")

    assert weight_bytes(model) < 0.55 * weight_bytes(plain)


def test_states_are_fed_back_and_stay_fp32():
    states, frames = {"h": "h_next", "c": "c_next"}, {"frame": random((20, 1, 1, 16))}
    source = SAMPLES / "streaming_lstm.onnx"
    model = tosa_tools.convert(source, float16=True, calibration=frames, states=states)
    assert min(model.snr_db.values()) >= 45
    assert tosa_tools.diff(source, model, inputs=frames, layers=True).ok


def test_integers_beyond_fp16s_precision_survive():
    source = parse("""g (int32[3] x) => (int32[3] y) {
        a = Cast <to = 1> (x)  b = Neg (a)  y = Cast <to = 6> (b)
    }""")
    check(source, {"x": np.array([2049, 100_001, -5], np.int32)}, float16=True, min_snr=0)


def test_the_command_verifies_it_and_vulkan_runs_it(tmp_path, monkeypatch):
    use_a_driver(monkeypatch)
    monkeypatch.chdir(tmp_path)
    onnx.save(cnn(), "m.onnx")
    onnx.save(cnn(1.1), "other.onnx")
    np.save("x.npy", random((1, 4, 8, 8)))
    found = call_json(
        "convert", "m.onnx", "--float16", "--calibration=x.npy", "--target=vulkan", "--verify"
    )
    assert found["fp32_nodes"] == []
    call("diff", "m.onnx", "m.tosa", "--executor=vulkan")
    call("diff", "other.onnx", "m.tosa", status=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int8", "calibration": X}, "either float16=True or `quantize`"),
        ({"target": "ethos-u55"}, "has no floats"),
        ({}, "give one sample or more with `calibration`"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(UsageError, match=message):
        tosa_tools.convert(dense("b = Relu (a)"), float16=True, **options)


def test_a_quantised_model_is_refused():
    source = dense("q = QuantizeLinear (a, s)  b = DequantizeLinear (q, s)", s=0.1)
    with pytest.raises(UsageError, match="this one is quantised"):
        tosa_tools.convert(source, float16=True, calibration=X)
