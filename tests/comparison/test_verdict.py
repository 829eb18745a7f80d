"""The plain verdict on a quantised file judges its layers, and holds its outputs to 10 dB."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tests.support.onnx_text import parse
from tests.support.spoiling import (
    cnn,
    images,
    noise,
    quantized_cnn,
    spoiled,
    with_spoiled_constant,
)
from tosa_tools import Model, convert, diff

DATA = images(2, seed=1)
CHANGES = {
    "weights": ("CONV2D", 1, lambda x: x * 0.9),
    "bias": ("CONV2D", 2, lambda x: x * 0.5),
    "input zero point": ("CONV2D", 3, lambda x: x + 3),
    "multiplier": ("RESCALE", 1, lambda x: x * 0.9),
    "one multiplier": ("RESCALE", 1, lambda x: x * np.where(np.arange(x.size), 1, 0.5)),
    "output zero point": ("RESCALE", 4, lambda x: x + 2),
    "table": ("TABLE", 1, lambda x: x * 0.9),
    "output scale": ("MUL", 1, lambda x: x * 0.95),
}


def two_layers():
    text = """g (float[1, 3, 12, 12] x) => (float[1, 8, 8, 8] y) {
        [first] a = Conv (x, w1, b1)  b = Tanh (a)  [second] y = Conv (b, w2, b2)
    }"""
    weights = {"w1": noise(8, 3, 3, 3, spread=0.2), "w2": noise(8, 8, 3, 3, spread=0.15)}
    return parse(text, **weights, b1=noise(8), b2=noise(8, seed=1))


@cache
def calibrated(quantize="int8"):
    return convert(two_layers(), quantize=quantize, calibration=images(16))


def spoiled_file(converted, kind, operand, change):
    operators = converted.graph.main.operators
    found = [index for index, operator in enumerate(operators) if operator.kind == kind]
    if kind == "RESCALE":
        found = [index for index in found if operators[index].inputs[0].made_by("CONV2D")]
    return with_spoiled_constant(converted, found[-1], operand, change)


def offset_output(offset, spread):
    """Return a model whose output spends most of its range on an offset."""
    text = "g (float[64] x) => (float[64] y) { a = Mul (x, spread)  y = Add (a, offset) }"
    return parse(text, offset=np.float32(offset), spread=np.float32(spread))


@pytest.mark.parametrize("quantize", ["int8", "int16"])
def test_a_right_file_passes_on_data_and_on_a_seed(quantize):
    for inputs in (DATA, None):
        found = diff(two_layers(), calibrated(quantize), inputs=inputs).to_json()
        assert (found["ok"], found["conversion_ok"]) == (True, True)


@pytest.mark.parametrize("fault", CHANGES)
def test_a_spoiled_constant_fails(fault):
    result = diff(two_layers(), spoiled_file(calibrated(), *CHANGES[fault]), inputs=DATA)
    assert (result.ok, result.is_conversion_right) == (False, False)


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
@pytest.mark.parametrize("fault", ["weights", "multiplier", "output zero point"])
def test_a_spoiled_constant_of_a_quantized_model_fails(form, fault):
    converted = convert(quantized_cnn(form), target="integer")
    assert diff(quantized_cnn(form), converted, inputs=DATA).ok
    result = diff(quantized_cnn(form), spoiled_file(converted, *CHANGES[fault]), inputs=DATA)
    assert result.first_divergence.node == "conv3"


def test_one_step_off_everywhere_is_an_offset():
    converted = convert(quantized_cnn("qoperator"), target="integer")
    wrong = spoiled_file(converted, "RESCALE", 4, lambda x: x + 1)
    first = diff(quantized_cnn("qoperator"), wrong, inputs=DATA).first_divergence
    assert (first.failed_samples, first.offset) == (0, pytest.approx(1, abs=0.05))


def test_the_recorded_snr_has_no_say():
    wrong = convert(spoiled(two_layers(), "w2"), quantize="int8", calibration=images(16))
    for model, ok in ((calibrated(), True), (wrong, False)):
        for claim in (0.0, 200.0):
            graph = replace(model.graph, record=replace(model.graph.record, snr_db={"y": claim}))
            assert diff(two_layers(), Model(graph), inputs=DATA).ok is ok


def test_a_right_but_useless_file_fails_unless_a_tolerance_allows_it():
    source, data = offset_output(1000, 1), {"x": noise(4, 64)}
    converted = convert(source, quantize="int8", calibration={"x": data["x"] * 4}, min_snr=0)
    result = diff(source, converted, inputs=data)
    assert result.is_conversion_right and result.outputs[0].snr_db < 10
    assert (result.ok, result.headline) == (False, "Too inaccurate: 1 of 1 output below 10 dB")
    assert diff(source, converted, inputs=data, atol=3).ok
    assert diff(source, converted, inputs=data, min_snr=0).ok
    seeded = diff(source, converted)
    assert not seeded.ok and seeded.headline.startswith("Accuracy not verified")
    assert any("`inputs`" in warning for warning in seeded.warnings)


def test_a_right_file_between_10_and_18_db_passes_only_with_its_labels():
    source, data = offset_output(1000, 6), {"x": noise(16, 64)}
    converted = convert(source, quantize="int8", calibration=data, min_snr=10)
    result = diff(source, converted, inputs=data)
    assert result.ok and 10 < result.outputs[0].snr_db < 18
    assert result.outputs[0].snr_db == pytest.approx(converted.snr_db["y"], abs=0.5)
    assert not diff(source, converted, inputs=data, min_snr=18).ok
    for value in converted.graph.main.values:
        value.labels = ()
    assert diff(source, converted, inputs=data).is_conversion_right is None


def test_the_worst_part_of_a_concat_counts_against_either_reference():
    text = """g (float[4, 16] x) => (float[32, 4] y) {
        a = Mul (x, big)  b = Tanh (x)  c = Concat <axis = 1> (a, b)  y = Transpose (c)
    }"""
    source, data = parse(text, big=np.float32(40)), {"x": noise(16, 4, 16)}
    converted = convert(source, quantize="int8", calibration=data, min_snr=0)
    assert converted.snr_db["y"] < 10
    for reference in (source, convert(source)):
        result = diff(reference, converted, inputs=data)
        assert result.outputs[0].snr_db == pytest.approx(converted.snr_db["y"], abs=0.5)
        assert not result.ok


def test_layers_are_judged_on_some_samples_and_on_the_noisiest():
    data = {"x": noise(80, 1, 3, 12, 12) / 1000}
    data["x"][2] *= 1000
    wrong = spoiled_file(calibrated(), *CHANGES["weights"])
    result = diff(two_layers(), wrong, inputs=data)
    assert (result.samples, result.by_layer.samples) == (80, 33)
    assert "[2]" in result.outputs[0].noisiest_sample


def test_a_noisy_state_is_judged_by_the_other_outputs():
    text = """g (float[32] x, float[32] s) => (float[32] y, float[32] next) {
        y = Add (x, s)  small = Mul (x, tiny)  next = Add (small, level)
    }"""
    source = parse(text, tiny=np.float32(1e-3), level=np.float32(1))
    options = {"quantize": "int16", "states": {"s": "next"}}
    converted = convert(source, **options, calibration={"x": noise(16, 32)})
    result = diff(source, converted, inputs={"x": noise(8, 32) / 100 + np.arange(8)[:, None] / 200})
    assert result.outputs[1].snr_db < 10 < result.outputs[0].snr_db
    assert result.ok and any("state 'next' is only" in warning for warning in result.warnings)


def test_states_in_the_data_are_fed_back_as_at_calibration(monkeypatch):
    monkeypatch.setattr("tosa_tools.quantizer.settling._MOST_STEPS", 0)
    text = "g (float[32] x, float[32] s) => (float[32] next) { next = Add (x, s) }"
    x = noise(24, 32) / 20
    data = {"x": x, "s": x.cumsum(0) - x}
    converted = convert(
        parse(text), quantize="int8", calibration=data, states={"s": "next"}, min_snr=0
    )
    (output,) = diff(parse(text), converted, inputs=data).outputs
    (fed_back,) = diff(parse(text), converted, inputs={"x": x}).outputs
    assert output.snr_db == pytest.approx(fed_back.snr_db, abs=0.1)


def test_a_float_file_is_judged_by_its_outputs_alone():
    assert diff(cnn(), convert(cnn())).by_layer is None
