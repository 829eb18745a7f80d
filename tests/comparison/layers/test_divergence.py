"""One corrupted weight tensor is traced to its node, and a correct conversion names none."""

import numpy as np
import pytest

import tosa_tools
from tests.support.onnx_text import parse
from tests.support.spoiling import (
    cnn,
    diverging,
    hunt,
    images,
    noise,
    quantized_cnn,
    recurrent,
    spoiled,
)
from tosa_tools.support.errors import UsageError

CNN_WEIGHTS = {None: [], "w1": ["conv1"], "w2": ["conv2"], "w3": ["conv3"], "w4": ["dense"]}


@pytest.mark.parametrize("weights", CNN_WEIGHTS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"io_layout": "nhwc"},
        {"quantize": "int8"},
        {"quantize": "int16"},
        {"quantize": "int8", "target": "ethos-u55", "io_layout": "nhwc"},
    ],
    ids=str,
)
def test_cnn(weights, options):
    data = {"calibration": images(16)} if "quantize" in options else {}
    result = hunt(cnn(), weights, images(2, seed=1), **options, **data)
    assert diverging(result) == CNN_WEIGHTS[weights]


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
@pytest.mark.parametrize("target", ["generic", "integer"])
def test_quantized_cnn(form, target):
    assert hunt(quantized_cnn(form), target=target).ok
    result = hunt(quantized_cnn(form), "scale2", target=target)
    assert diverging(result) == ["conv2"]
    assert result.first_divergence.tensor == "q2"
    assert result.to_json()["noise_ranking"][0]["node"] == "conv2"


@pytest.mark.parametrize("weights", [None, "W2", "R2", "B2"])
@pytest.mark.parametrize("rnn", ["unroll", "loop"])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("branch", [False, True])
def test_recurrent(weights, rnn, kind, branch):
    constants = {"rate": [1]} if branch else None
    result = hunt(recurrent(kind, branch), weights, rnn=rnn, constants=constants)
    assert diverging(result) == (["rnn2"] if weights else [])


@pytest.mark.parametrize(
    ("kind", "quantize", "weights"),
    [
        ("LSTM", "int8", None),
        ("LSTM", "int16", "R2"),
        ("GRU", "int8", "W2"),
        ("GRU", "int16", None),
    ],
)
def test_calibrated_recurrent(weights, kind, quantize):
    data = {"x0": noise(4, 6, 1, 8)}
    result = hunt(
        recurrent(kind), weights, data, quantize=quantize, calibration={"x0": data["x0"][:2]}
    )
    assert diverging(result) == (["rnn2"] if weights else [])


def test_an_inherited_error_is_told_from_an_own_one():
    result = hunt(cnn(), "w2")
    layers = {layer.node: layer for layer in result.layers}
    assert list(layers)[:5] == ["conv1", "relu1", "conv2", "relu2", "conv3"]
    assert [layers[f"conv{n}"].status for n in (1, 2, 3)] == ["ok", "diverges", "inherits"]
    assert layers["conv3"].snr_db < 25 < 100 < layers["conv3"].own_snr_db
    assert (layers["conv2"].tensor, layers["conv2"].fused) == ("d", ["norm"])
    assert result.to_json()["not_compared"] == [
        {"node": "norm", "op_type": "BatchNormalization", "reason": "fused", "into": "conv2"}
    ]
    assert len(result.layer_arrays) <= 6
    reference, candidate = result.layer_arrays["d"]
    assert reference.shape == candidate.shape == (1, 8, 12, 12)
    assert np.abs(reference - candidate).max() == pytest.approx(layers["conv2"].total.largest)


def test_a_divergence_fails_although_the_outputs_match():
    text = "g (float[4, 8] x) => (float[4, 8] y) { a = MatMul (x, w)  y = Sign (a) }"
    result = hunt(parse(text, w=noise(8, 8)), "w")
    assert result.outputs[0].ok and not result.ok
    assert result.first_divergence.place() == {"node": "a", "op_type": "MatMul", "tensor": "a"}


def test_the_one_sample_that_shows_an_error_is_named():
    data = images(5)
    data["x"][[0, 1, 2, 4]] = 0
    result = hunt(cnn(), "w1", data)
    assert diverging(result) == ["conv1"]
    assert "3" in result.first_divergence.worst_sample


def test_each_sample_may_take_another_branch():
    model, data = recurrent("GRU", branch=True), {"x0": noise(2, 6, 1, 8), "rate": [[0], [1]]}
    for target in ("generic", "vulkan"):
        assert hunt(model, None, data, target=target).ok
        assert not hunt(model, "W2", data, target=target).ok


def test_float_against_quantized_tosa():
    exact, options = tosa_tools.convert(cnn()), {"quantize": "int8", "calibration": images(16)}
    for weights, expected in ((None, []), ("w2", ["conv2"])):
        rounded = tosa_tools.convert(spoiled(cnn(), weights) if weights else cnn(), **options)
        for pair in ((exact, rounded), (rounded, exact)):
            result = tosa_tools.diff(*pair, inputs=images(2), layers=True)
            assert diverging(result) == expected
            ranked = [layer["own_snr_db"] for layer in result.to_json()["noise_ranking"]]
            assert len(ranked) > 3 and ranked == sorted(ranked)


def test_a_file_without_labels_is_matched_by_name():
    converted = tosa_tools.convert(spoiled(recurrent("GRU"), "W2"))
    converted.graph.record = None
    for value in converted.graph.main.values:
        value.labels = ()
    result = tosa_tools.diff(recurrent("GRU"), converted, layers=True)
    assert any("matched by name" in warning for warning in result.warnings)
    assert result.first_divergence is not None
    assert "rnn2" in (result.first_divergence.node, *result.first_divergence.fused)


def test_saved_outputs_have_no_layers():
    converted, data = tosa_tools.convert(cnn()), {"x": images(1)["x"][0]}
    with pytest.raises(UsageError, match="no layers"):
        tosa_tools.diff(converted, converted.run(data), inputs=data, layers=True)


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_quiet_input_that_is_split_into_bytes_hides_no_fault(weights):
    text = "g (float[1, 512] x) => (y) { [dense] a = MatMul (x, w)  y = Mul (a, gain) }"
    model, loud = parse(text, w=noise(512, 512), gain=noise(512)), noise(8, 1, 512)
    options = {"quantize": "int16", "calibration": {"x": loud}, "target": "ethos-u85"}
    result = hunt(model, weights, {"x": loud / 500}, **options)
    assert diverging(result) == (["dense"] if weights else [])
