from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support.onnx_text import SAMPLES, parse
from tosa_tools import Model, UsageError, convert, diff
from tosa_tools.ir.provenance import Encoding
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.reference.ort import runner
from tosa_tools.spec.types import DType

SPOTTER = SAMPLES / "keyword_spotter.onnx"
SUM = "g (float[N,3] x, int64 k) => (float[N,3] y) { f = Cast <to = 1> (k)  y = Add (x, f) }"


def with_record(model, record):
    return Model(replace(model.graph, record=record))


@pytest.mark.parametrize("weights", ["conv_weights", "lstm_w", "lstm_r", "classifier_weights"])
def test_one_spoiled_weight_tensor_fails(weights):
    spoiled = onnx.load(SPOTTER)
    (tensor,) = (t for t in spoiled.graph.initializer if t.name == weights)
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * 1.2, weights))
    model = convert(spoiled)
    (output,) = diff(SPOTTER, model).outputs
    assert not output.ok
    assert diff(SPOTTER, model, atol=output.passing_atol * 1.001).ok
    assert not diff(SPOTTER, model, atol=output.passing_atol * 0.999).ok


def test_pins_come_from_the_record():
    model = convert(parse(SUM), dims={"N": 2}, constants={"k": 5})
    assert diff(parse(SUM), model).to_json()["outputs"][0]["shape"] == [2, 3]
    result = diff(parse(SUM), model, inputs={"x": np.ones((4, 2, 3)), "k": 5})
    assert (result.ok, result.samples, result.seed) == (True, 4, None)


def test_an_input_that_an_unrecorded_file_lacks_must_be_given():
    model = with_record(convert(parse(SUM), dims={"N": 2}, constants={"k": 5}), None)
    with pytest.raises(UsageError, match=r"no input 'k'.*`inputs`"):
        diff(parse(SUM), model)
    verdicts = [diff(parse(SUM), model, inputs={"x": np.ones((2, 3)), "k": k}).ok for k in (5, 6)]
    assert verdicts == [True, False]


def test_a_cut_model_is_compared_at_its_cut():
    source = parse("g (float[3] x) => (float[3] y) { a = Relu (x)  y = local.Unknown (a) }")
    result = diff(source, convert(source, outputs=["a"]))
    assert (result.ok, [output.name for output in result.outputs]) == (True, ["a"])


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize(
    "dtype", ["uint8", "uint16", "uint32", "int64", "double", "float16", "bool"]
)
def test_io_types(dtype, recorded):
    source = parse(f"g ({dtype}[5,9] x) => ({dtype}[9,5] y) {{ y = Transpose (x) }}")
    model = convert(source, io_types={"x": "float32"} if dtype == "double" else {})
    assert diff(source, model if recorded else with_record(model, None)).ok


def test_an_integer_that_the_file_cannot_hold_is_not_wrapped():
    source = parse("g (int64[1] x) => (int64[1] y) { y = Neg (x) }")
    with pytest.raises(UsageError, match="4294967296"):
        diff(source, convert(source), inputs={"x": [1 << 32]})


def test_scale_zero_point_and_layout():
    model = convert(parse("g (int8[3,4,2] x) => (int8[3,4,2] y) { y = Identity (x) }"))
    source = parse("g (float[2,3,4] x) => (float[2,3,4] y) { y = Identity (x) }")
    port = Encoding("float32", QuantParams(DType.INT8, 0.01, -20), (1, 2, 0))
    for scale, ok in ((0.01, True), (0.012, False)):
        ports = {
            "inputs": {"x": port},
            "outputs": {"y": replace(port, params=replace(port.params, scale=scale))},
        }
        assert diff(source, with_record(model, replace(model.graph.record, **ports))).ok is ok


def test_names_match_first_and_then_positions():
    text = "g (float[3] {}, float[3] {}) => (float[3] y) {{ y = Sub ({}, {}) }}"
    source = parse(text.format(*"abab"))
    swapped, renamed = (
        with_record(convert(parse(text.format(*n))), None) for n in ("baab", "pqpq")
    )
    assert diff(source, swapped).ok
    result = diff(source, renamed)
    assert result.ok
    assert "TOSA input 'p' is matched with 'a' by position" in result.warnings


def test_unrelated_files_and_bad_arguments():
    model = convert(SAMPLES / "streaming_lstm.onnx")
    with pytest.raises(UsageError, match="does not match the ONNX model"):
        diff(SPOTTER, model)
    with pytest.raises(UsageError, match="does not match the ONNX model"):
        diff(SPOTTER, convert(SAMPLES / "dilation_u8.onnx"))
    for arguments in ({"seed": -1}, {"rtol": float("nan")}, {"atol": -1}):
        with pytest.raises(UsageError, match=">= 0"):
            diff(SPOTTER, model, **arguments)


def test_a_match_of_nothing_but_nan_is_pointed_out():
    source = parse("g (float[2] x) => (float[2] y) { y = Neg (x) }")
    result = diff(source, convert(source), inputs={"x": [np.nan] * 2})
    assert result.warnings == ["output 'y' holds no finite value, so its match says little"]


def test_large_weights_are_not_copied_into_one_session(monkeypatch):
    monkeypatch.setattr(runner, "_MOST_WHOLE_WEIGHTS", 100)
    monkeypatch.setattr(runner, "Session", lambda *_: pytest.fail("the model ran whole"))
    assert diff(SPOTTER, convert(SPOTTER)).ok
