"""Tests models that start at an inner tensor, and caches that keep a fixed length."""

import pytest

import tosa_tools
from tests.support.models import check, random, refusal, run_onnxruntime
from tests.support.onnx_text import parse

W, A = random((4, 4)), random((3, 4))
CHAIN = "g (float[n, 4] x, float[4] b) => (y) { a = Relu(x) m = MatMul(a, w) y = Add(m, b) }"


def reloaded(converted, folder):
    converted.save(folder / "model.tosa")
    return tosa_tools.load(folder / "model.tosa")


@pytest.mark.parametrize(
    "pins", [{"dims": {"n": 3}}, {"shapes": {"x": [3, 4]}}, {"shapes": {"a": [3, 4]}}]
)
def test_a_model_starts_at_an_inner_tensor(pins, tmp_path):
    model = parse(CHAIN, w=W)
    converted = check(model, {"a": A, "b": W[0]}, A @ W + W[0], from_tensors=["a"], **pins)
    assert [port.name for port in converted.inputs] == ["b", "a"]
    assert tosa_tools.diff(model, reloaded(converted, tmp_path), layers=True).ok
    assert not tosa_tools.diff(parse(CHAIN, w=W * 1.1), converted).ok


def test_a_middle_part_is_calibrated_on_its_own_input():
    model = parse(CHAIN, w=W)
    options = {"shapes": {"a": [3, 4]}, "from_tensors": ["a"], "outputs": ["m"]}
    converted = tosa_tools.convert(
        model, quantize="int8", calibration={"a": A}, min_snr=0, **options
    )
    assert tosa_tools.diff(model, converted, inputs={"a": A}).ok


def test_a_calibrated_part_may_start_at_a_concat():
    model = parse("g (float[3, 2] x) => (y) { a = Concat<axis=1>(x, x) y = Flatten(a) }")
    converted = tosa_tools.convert(
        model, from_tensors=["a"], quantize="int8", calibration={"a": A}, min_snr=0
    )
    assert converted.snr_db["y"] > 30


def test_the_part_after_a_dynamic_shape_needs_its_shape():
    model = parse("g (float[4] x) => (y) { u, i = Unique(x) y = Neg(u) }")
    assert "shapes={'u': [SIZE]}" in str(refusal(model, from_tensors=["u"]))
    check(model, {"u": W[0]}, -W[0], from_tensors=["u"], shapes={"u": [4]})


def test_noise_becomes_an_input():
    model = parse("g (float[3, 4] x) => (y) { r = RandomNormalLike(x) y = Add(x, r) }")
    converted = check(model, {"x": A, "r": A * 2}, A * 3, from_tensors=["r"])
    assert tosa_tools.diff(model, converted).ok


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"from_tensors": ["mm"]}, "did you mean 'm'"),
        ({"from_tensors": ["x"]}, "no node computes 'x'"),
        ({"from_tensors": ["m"], "outputs": ["a"]}, "no output depends on 'm'"),
        ({"from_tensors": ["a"], "constants": {"a": 0}}, "cannot be fixed"),
    ],
)
def test_a_wrong_start_is_explained(options, reason):
    with pytest.raises(tosa_tools.UsageError, match=reason):
        tosa_tools.convert(parse(CHAIN, w=W), dims={"n": 3}, **options)


def decoder(join):
    text = f"""g (float[1, 2, 1, 4] x, float[1, 2, 3, 4] past) => (y, present) {{
        k = MatMul(x, w)  present = {join}  y = ReduceMax<keepdims=0>(present) }}"""
    return parse(text, w=W)


@pytest.mark.parametrize(
    ("join", "kept"),
    [("Concat<axis=2>(past, k)", slice(1, 4)), ("Concat<axis=2>(k, past)", slice(3))],
)
def test_a_growing_cache_keeps_its_newest_entries(join, kept, tmp_path):
    model, states = decoder(join), {"past": "present"}
    inputs = {"x": random((1, 2, 1, 4)), "past": random((1, 2, 3, 4))}
    expected = run_onnxruntime(model, inputs)
    converted = check(
        model, inputs, expected | {"present": expected["present"][:, :, kept]}, states=states
    )
    assert "oldest entries are dropped" in converted.warnings[0]
    assert tosa_tools.diff(model, reloaded(converted, tmp_path), states=states, layers=True).ok


def test_a_window_goes_with_calibration_and_another_layout():
    model, states = decoder("Concat<axis=2>(past, k)"), {"past": "present"}
    data = {"x": random((40, 1, 2, 1, 4))}
    converted = tosa_tools.convert(
        model, states=states, io_layout="nhwc", quantize="int16", calibration=data
    )
    assert converted.outputs[1].shape == (1, 3, 4, 2)
    assert tosa_tools.diff(model, converted, inputs=data).ok


def test_a_longer_output_that_is_no_cache_is_refused():
    model = decoder("Concat<axis=2>(k, past, k)")
    with pytest.raises(tosa_tools.UsageError, match="does not fit input 'past'"):
        tosa_tools.convert(model, states={"past": "present"})
