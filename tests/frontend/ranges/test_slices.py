"""Tests slices of fixed length whose run-time start may take them off their axis."""

import numpy as np
import pytest

import tosa_tools
from tests.support.models import (
    assert_close,
    check,
    count_operators,
    random,
    refusal,
    run_onnxruntime,
)
from tests.support.onnx_text import parse
from tosa_tools.executor.program import Program

NUMBERS = {f"n{n}": np.int64([n]) for n in (0, 1, 2, 8)} | {"table": random((3, 12))}


def model_of(body, span=4, step=1, inputs="int64[1] at", before="", **weights):
    text = f"""g ({inputs}) => (y) {{
        {before} end = Add(at, span) w = Slice(table, at, end, n1, step) {body} }}"""
    return parse(text, **NUMBERS | weights, span=[span], step=[step])


def at(start):
    return {"at": np.int64([start])}


@pytest.mark.parametrize(("span", "step"), [(4, 1), (6, 2), (14, 5), (-3, -1), (-14, -5), (2, 1)])
@pytest.mark.parametrize(
    "body",
    [
        "y = ReduceMean<axes=[1]>(w)",
        "e = Exp(w) y = ReduceSum(e, n1)",
        "y = ReduceMax<axes=[1]>(w)",
    ],
)
def test_a_slice_that_is_reduced_is_masked(body, span, step):
    model = model_of(body, span, step)
    model.opset_import[0].version = 17
    converted = check(model, at(5))
    for start in (-(2**31), *range(-28, 28), 2**31 - 1):
        wanted = run_onnxruntime(model, at(start))["y"]
        assert_close(converted.run(at(start))["y"], wanted)


POOLED = "s = Softmax(w) p = Mul(s, w) y = ReduceSum(p, n1)"


@pytest.mark.parametrize(
    ("body", "span"),
    [
        (POOLED, 4),
        ("y = ArgMax<axis=1>(w)", 4),
        ("y = ReduceSum(w, n1)", 1),
        ("r = Reshape(w, pairs) y = ReduceSum(r, n1)", 4),
        ("p = Concat<axis=1>(w, table) y = Slice(p, n0, n8, n1)", 4),
    ],
)
def test_any_other_use_with_a_fixed_shape_needs_a_range(body, span):
    model = model_of(body, span, pairs=[3, -1, 2])
    (error,) = refusal(model).errors
    assert error.op_type == "Slice" and f"ranges={{'at': [0, {12 - span}]}}" in error.hint
    check(model, at(12 - span), ranges={"at": (0, 12 - span)})
    refusal(model, ranges={"at": (0, 13 - span)})


@pytest.mark.parametrize(
    ("inputs", "before"),
    [
        ("int64[1] given", "at = Clip(given, lowest, highest)"),
        ("int64[1] given", "at = Mod(given, n8)"),
        ("float[9] given", "at = ArgMax(given)"),
        ("int64[2] given", "a = Max(given, n0) b = Min(a, ends) at = Slice(b, n1, n2)"),
    ],
)
def test_a_start_that_the_model_bounds_needs_nothing(inputs, before):
    limits = {"lowest": 0, "highest": 8, "ends": [100, 8]}
    model = model_of(POOLED, inputs=inputs, before=before, **limits)
    assert tosa_tools.diff(model, tosa_tools.convert(model)).ok


@pytest.mark.parametrize("body", [POOLED, "y = Identity(w)"])
def test_a_start_that_no_input_can_bound_is_refused(body):
    model = model_of(body, inputs="float[12] scores", before="at = ArgMax(scores)")
    assert "with a Clip" in str(refusal(model))


@pytest.mark.parametrize(
    ("span", "step", "front", "back"),
    [(4, 1, (0, 8), (-12, -5)), (5, 2, (0, 7), (-12, -6)), (-3, -1, (3, 11), (-10, -1))],
)
def test_a_slice_that_would_shorten_an_output_has_a_recorded_range(span, step, front, back):
    model = model_of("y = Neg(w)", span, step)
    for ends, options in ((front, {}), (back, {"ranges": {"at": back}})):
        converted = check(model, at(ends[0]), **options)
        assert_close(converted.run(at(ends[1]))["y"], run_onnxruntime(model, at(ends[1]))["y"])
        assert tosa_tools.diff(model, converted).ok and not converted.warnings
        for start in (ends[0] - 1, ends[1] + 1):
            with pytest.raises(tosa_tools.UsageError, match="outside the range"):
                converted.run(at(start))


@pytest.mark.parametrize("span", [2, 4])
@pytest.mark.parametrize("body", ["y = Add(w, other)", "t = Transpose(w) y = MatMul(other, t)"])
def test_a_slice_whose_length_a_later_node_needs_is_only_clamped(body, span):
    model = model_of(body, span, other=random((3, span), seed=1))
    converted = check(model, at(-12))
    assert converted.graph.record.inputs["at"].range == (-12, 12 - span)
    assert count_operators(converted)["SELECT"] == 1
    for start in (-(2**31), -1, 12, 2**31 - 1):  # As a device runs it, with no check of the range.
        Program(converted.graph).run({"at": np.int32([start])})


def test_the_last_element_broadcasts_as_in_onnx():
    start = {"inputs": "float[12] scores", "before": "at = ArgMax(scores)"}
    model = model_of("y = Add(w, other)", **start, other=random((3, 4), seed=1))
    check(model, {"scores": np.arange(12, dtype=np.float32)})


def test_a_slice_in_a_loop_follows_its_counter():
    text = """g (float[3, 12] x) => (y) { y = Loop(turns, "", zero) <body =
        b (int64 i, bool c, float[3, 1] s) => (bool d, float[3, 1] t) {
            d = Identity(c) at = Unsqueeze(i, n0) end = Add(at, span) w = Slice(x, at, end, n1)
            m = ReduceSum(w, n1) t = Add(s, m) }> }"""
    for turns, masks in ((9, 1), (12, 2)):
        model = parse(text, **NUMBERS, span=[4], turns=turns, zero=np.zeros((3, 1), np.float32))
        converted = check(model, {"x": random((3, 12))}, rnn="loop")
        assert min(count_operators(converted)["SELECT"], 2) == masks
