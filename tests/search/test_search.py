"""`quantize="auto"`, and the options that fix a precision. onnxruntime judges on unseen samples."""

import numpy as np
import onnx
import pytest

import tosa_tools
from tests.quantizer.test_calibration import CONSTANTS, GRAPHS, SHAPE, samples, unseen_snr
from tests.support.commands import call, call_json
from tests.support.models import count_operators, make_model, random, refusal
from tests.support.onnx_text import parse
from tests.support.quantized import assert_integer_only, stored
from tosa_tools.search.prediction.cost import CostModel
from tosa_tools.search.trials import Trials

ROW = (1, 256)


def dense(width=256):
    text = """g (float[1, 256] x) => (y) {
        [first] a = MatMul (x, w1)  [relu] b = Relu (a)  [second] y = MatMul (b, w2) }"""
    return parse(text, w1=random((256, width)) / 16, w2=random((width, 128), seed=1) / 16)


def convolutions():
    text = """g (float[1, 16, 24, 24] x) => (y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w1)  b = Relu (a)
        c = Conv <group = 32, pads = [1, 1, 1, 1]> (b, w2)  d = Add (b, c)  y = Conv (d, w3) }"""
    shapes = {"w1": (32, 16, 3, 3), "w2": (32, 1, 3, 3), "w3": (16, 32, 1, 1)}
    return parse(text, **{name: random(shape) / 6 for name, shape in shapes.items()})


def options(shape=ROW, count=96, **more):
    data = {"x": samples(count, 1, shape)}
    return {"quantize": "auto", "calibration": data, "target": "ethos-u55"} | more


def auto(model, **more):
    return tosa_tools.convert(model, **options(**more))


@pytest.mark.parametrize("min_snr", [12, 25, 42, 60])
def test_the_asked_accuracy_holds_on_unseen_samples(min_snr):
    converted = auto(dense(), min_snr=min_snr)
    assert converted.snr_db["y"] >= min_snr
    assert unseen_snr(dense(), converted, samples(32, 2, ROW)) > min_snr - 1
    extreme = stored(converted, {"x": np.sign(random(ROW)) * 1e9})
    assert_integer_only(converted, stored(converted, {"x": random(ROW)}), extreme)


def test_less_accuracy_takes_fewer_cycles_and_less_flash():
    found = [auto(dense(), min_snr=min_snr) for min_snr in (12, 25, 50)]
    bits = [each.precision["first"].weight_bits for each in found]
    assert bits[0] < bits[1] < 8 < bits[2]
    costs = [tosa_tools.compile(each, accelerator="ethos-u55-128") for each in found]
    assert costs[0].cycles < costs[1].cycles < costs[2].cycles
    assert costs[0].flash_bytes < costs[1].flash_bytes < costs[2].flash_bytes


@pytest.mark.parametrize("name", GRAPHS)
def test_each_kind_of_operator_passes_the_verdict(name):
    model = make_model(GRAPHS[name], {"x": random(SHAPE)}, constants=CONSTANTS, opset=21)
    converted = auto(model, shape=SHAPE, count=16, target="integer", min_snr=35)
    assert unseen_snr(model, converted, samples(4, 2) * np.float32(0.9)) > 32
    assert tosa_tools.diff(model, converted, inputs={"x": samples(2, 3)}).ok


def test_the_same_data_gives_the_same_bytes():
    assert auto(dense()).to_bytes() == auto(dense()).to_bytes()


def test_an_accuracy_out_of_reach_names_the_node_that_loses_it():
    error = refusal(dense(), **options(min_snr=60, precision={"second": "int8"}))
    assert "60 dB is asked for" in str(error) and "the loss is here, at 8 bits" in str(error)
    assert [x.node for x in error.errors[1:]] == ["relu"] and "`precision`" in error.errors[1].hint


def test_an_input_that_loses_the_accuracy_is_named():
    assert "input 'x'" in str(refusal(dense(), **options(min_snr=60, io_types={"x": "int8"})))


def test_features_of_very_different_sizes_get_a_wide_input():
    sizes = np.array([1e5, 1, 0.1, 50], np.float32)
    text = "g (float[1, 4] x) => (y) { a = Div (x, sizes)  y = MatMul (a, w) }"
    model = parse(text, sizes=sizes, w=random((4, 16)))
    converted = auto(model, calibration={"x": samples(64, 1, (1, 4)) * sizes})
    assert converted.inputs[0].dtype == "INT32"
    assert unseen_snr(model, converted, samples(16, 2, (1, 4)) * sizes * np.float32(0.8)) > 23


@pytest.mark.parametrize("quantize", ["int8", "int16", "auto"])
@pytest.mark.parametrize(("pattern", "type_name"), [("sec*", "int16"), ("MatMul", "int8")])
def test_a_pinned_precision_holds(quantize, pattern, type_name):
    converted = auto(dense(), quantize=quantize, precision={pattern: type_name})
    *_, last = (op for op in converted.graph.operators() if op.kind == "CONV2D")
    assert last.inputs[0].dtype.value == converted.outputs[0].dtype == type_name.upper()
    assert converted.precision["second"].activations == type_name


@pytest.mark.parametrize("quantize", ["int8", "int16", "auto"])
def test_fixed_types_of_inputs_and_outputs(quantize):
    converted = auto(dense(), quantize=quantize, io_types={"x": "int16", "y": "int8"})
    assert [port.dtype for port in (*converted.inputs, *converted.outputs)] == ["INT16", "INT8"]
    assert unseen_snr(dense(), converted, samples(16, 2, ROW)) > 24


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"precision": {"secnod": "int16"}}, "second"),
        ({"precision": {"second": "int4"}}, "cannot be"),
        ({"io_types": {"z": "int8"}}, "no float input or output"),
        ({"min_snr": -3}, "float >= 0"),
    ],
)
def test_wrong_options(wrong, words):
    with pytest.raises(tosa_tools.UsageError, match=words):
        auto(dense(), **wrong)


def test_progress_rises_to_its_total():
    seen = []
    auto(dense(), progress=lambda *pair: seen.append(pair))
    assert seen == sorted(seen) and seen[-1][0] == seen[-1][1]


def test_the_command_says_what_was_widened(tmp_path):
    onnx.save(dense(), source := tmp_path / "model.onnx")
    np.savez(data := tmp_path / "data.npz", x=samples(32, 1, ROW))
    words = source, "--quantize=auto", "--calibration", data, "--min-snr=50", "--dry-run"
    found = call_json("convert", *words)
    assert found["precision"]["first"]["weight_bits"] == 16 and found["snr_db"]["y"] >= 50
    assert "the weights of MatMul node 'first': 16 bits" in call("convert", *words).output


def test_a_large_dense_layer_reads_16_bits_at_little_more_than_the_cost_of_8():
    model, target, accelerator = dense(1024), "ethos-u85", "ethos-u85-256"
    narrow, wide = (
        auto(model, target=target, precision={"*": bits}, min_snr=20) for bits in ("int8", "int16")
    )
    assert count_operators(wide)["CONCAT"] == 2
    cycles = [tosa_tools.compile(each, accelerator=accelerator).cycles for each in (narrow, wide)]
    assert cycles[1] < 1.3 * cycles[0]  # Without the stacked bytes, it is nearly twice as slow.
    assert unseen_snr(model, wide, samples(16, 2, ROW)) > 19
    assert tosa_tools.diff(model, wide, inputs={"x": samples(4, 3, ROW)}).ok
    assert_integer_only(wide, stored(wide, {"x": np.sign(random(ROW)) * 1e9}))


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"])
@pytest.mark.parametrize("quantize", ["int8", "int16"])
@pytest.mark.parametrize(("model", "shape"), [(dense, ROW), (convolutions, (1, 16, 24, 24))])
def test_the_cost_model_is_near_vela(model, shape, quantize, accelerator, monkeypatch):
    predicted, whole = [], Trials.whole

    def noting(trials, chosen):
        fit = trials.prepared.whole
        costs, own = CostModel(fit.graph, fit.config.target), trials.translated(chosen, fit)
        predicted.append(sum(costs.cycles(operator, own) for operator in fit.graph.operators()))
        return whole(trials, chosen)

    monkeypatch.setattr(Trials, "whole", noting)
    target = accelerator.rsplit("-", 1)[0]
    converted = auto(
        model(), shape=shape, count=1, min_snr=0, quantize=quantize, target=target, io_layout="nhwc"
    )
    assert 0.6 < predicted[-1] / tosa_tools.compile(converted, accelerator=accelerator).cycles < 1.5


@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85"])
def test_quiet_16_bit_inputs_keep_every_bit(target):
    model = parse("g (float[1, 256] x) => (y) { y = MatMul (x, w) }", w=random((256, 1024)))
    converted = auto(model, quantize="int16", target=target, io_types={"y": "int32"}, count=16)
    step = converted.inputs[0].scale
    faint = (np.rint(samples(4, 2, ROW)) * step).astype(np.float32)
    assert unseen_snr(model, converted, faint) > 25
