"""Tests that float64 becomes FP32 only where that is allowed, or loses nothing that shows."""

import numpy as np
import pytest

import tosa_tools
from tests.support.models import check, random, refusal
from tests.support.onnx_text import parse

NUMBERS = {
    "epoch": 1.7e9, "million": 1e6, "half": 0.5, "one": 1.0, "tiny": 1e-10, "tiniest": 1e-300,
    "hop": 160.0, "turn": 2 * np.pi, "latitude": 48.8583701, "factor": 16807.0,
    "n0": [0], "n1": [1], "n7": [7], "n8": [8], "i0": 0,
}  # fmt: skip
DIFFERENCES = "a = Slice(d, n1, n8) b = Slice(d, n0, n7) r = Sub(a, b)"


def through_float64(dtype, body):
    text = f"g ({dtype}[8] x) => (y) {{ d = Cast<to=11>(x) {body} y = Cast<to=1>(r) }}"
    return parse(text, **NUMBERS)


def test_a_float64_input_needs_its_option():
    model = parse("g (double[3] t) => (y) { y = Sub(t, epoch) }", **NUMBERS)
    assert "io_types={'t': 'float32'}" in str(refusal(model))
    converted = check(model, {"t": np.arange(3.0) * 128 + 1.7e9}, io_types={"t": "float32"})
    assert converted.inputs[0].dtype == "FP32" and not converted.warnings


def test_float32_must_name_a_float64_port():
    model = parse("g (float[3] x) => (y) { y = Cast<to=11>(x) }")
    check(model, {"x": random((3,))}, io_types={"y": "float32"})
    with pytest.raises(tosa_tools.UsageError, match="'x' is none"):
        tosa_tools.convert(model, io_types={"x": "float32"})


@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        ("float", "a = Add(d, epoch) r = Sub(a, epoch)"),
        ("float", "a = Add(d, million) m = ReduceMean(a) r = Sub(a, m)"),
        ("float", "a = Mul(d, million) r = Sin(a)"),
        ("float", "a = Add(d, epoch) r = Mod<fmod=1>(a, turn)"),
        ("float", "a = Mul(d, tiny) b = Add(a, one) r = Log(b)"),
        ("float", "a = Abs(d) b = Max(a, tiniest) r = Log(b)"),
        ("float", "b = Clip(d, tiniest, one) r = Log(b)"),
        ("float", "s = Mul(d, d) a = ReduceMean(s) m = ReduceMean(d) b = Mul(m, m) r = Sub(a, b)"),
        ("float", "c = CumSum(d, i0) a = Slice(c, n1, n8) b = Slice(c, n0, n7) r = Sub(a, b)"),
        ("int32", DIFFERENCES),
        ("int64", DIFFERENCES),
        ("int64", "r = Sub(d, epoch)"),
        ("int64", "a = Mul(d, factor) r = Mod<fmod=1>(a, hop)"),
    ],
)
def test_arithmetic_that_shows_its_need_of_float64_is_refused(dtype, body):
    (error,) = refusal(through_float64(dtype, body)).errors
    assert "float64" in error.message and error.node


@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        ("float", "a = Sub(d, half) r = Div(a, hop)"),
        ("float", "m = ReduceMean(d) a = Sub(d, m) s = Mul(a, a) v = ReduceMean(s) r = Div(a, v)"),
        ("float", "a = Mul(d, half) r = Sin(a)"),
        ("float", "r = Add(d, epoch)"),
        ("float", DIFFERENCES),
        ("int16", DIFFERENCES),
        ("int32", "r = Div(d, hop)"),
        ("int64", "a = Div(d, hop) r = Ceil(a)"),
        ("int64", "a = Div(d, hop) r = Round(a)"),
    ],
)
def test_float64_that_an_exporter_left_behind_converts(dtype, body):
    x = (np.arange(8) * 7 - 20).astype(dtype.replace("float", "float32"))
    check(through_float64(dtype, body), {"x": x})


def test_integers_in_float64_are_kept_to_what_fp32_holds():
    converted = tosa_tools.convert(through_float64("int64", "a = Div(d, hop) r = Floor(a)"))
    assert converted.graph.record.inputs["x"].range == (-(2**24), 2**24)
    check(through_float64("int64", DIFFERENCES), {"x": np.arange(8)}, ranges={"x": (0, 2**24)})


@pytest.mark.parametrize("body", ["r = Sub(d, latitude)", "r = Sub(latitude, d)"])
def test_a_constant_keeps_its_digits_where_it_is_cancelled(body):
    x = np.float32(48.8583701 + random((8,)) * 1e-4)
    check(through_float64("float", body), {"x": x}, rtol=1e-6, atol=0)
