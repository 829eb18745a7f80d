"""Tests the patterns that look dynamic, but whose results have static shapes."""

import numpy as np
import pytest

import tosa_tools
from tests.support.models import check, count_operators, random, refusal, run_onnxruntime
from tests.support.onnx_text import parse

NUMBERS = {f"n{i}": np.int64([i]) for i in range(6)} | {"minus": np.int64([-1])}
SCALARS = {"zero": np.float32(0), "half": np.float32(0.5), "i0": np.int64(0), "i1": np.int64(1)}


def model_of(inputs, body, **weights):
    return parse(f"g ({inputs}) => (y) {{ {body} }}", **NUMBERS | SCALARS | weights)


TABLE = random((3, 12))


def test_bounds_are_followed_through_arithmetic_and_movement():
    body = """
        a = Gather(state, i1)  b = Gather(state, i1)  next = Add(b, i1)
        ua = Unsqueeze(a, n0)  ub = Unsqueeze(next, n0)  first = Mul(ua, n3)  last = Mul(n3, ub)
        starts = Concat<axis=0>(n1, first)  ends = Concat<axis=0>(n3, last)
        y = Slice(table, starts, ends)"""
    check(model_of("int64[2] state", body, table=TABLE), {"state": np.int64([3, 2])})


@pytest.mark.parametrize("end", ["Add(at, other)", "Mul(at, n2)", "Identity(n5)"])
def test_a_length_that_varies_is_refused(end):
    model = model_of(
        "int64[1] at, int64[1] other", f"end = {end} y = Slice(t, at, end, n1)", t=TABLE
    )
    assert "must be known at conversion" in str(refusal(model))


def test_seeded_positions_move_a_range_within_its_table():
    body = "end = Add(at, three) r = Range(at, end, i1) y = Gather<axis=1>(table, r)"
    model = model_of("int64 at", body, three=np.int64(3), table=random((3, 64)))
    assert tosa_tools.diff(model, tosa_tools.convert(model)).ok


def test_a_range_of_fixed_length():
    body = "end = Sub(at, five) y = Range(at, end, step)"
    check(model_of("int64 at", body, five=np.int64(5), step=np.int64(-2)), {"at": np.array(7)})
    body = "a = Cast<to=1>(at) end = Add(a, five) y = Range(a, end, half)"
    check(model_of("int64 at", body, five=np.float32(5)), {"at": np.array(-3)})
    rounded = model_of(
        "float at", "end = Add(at, five) y = Range(at, end, half)", five=np.float32(5)
    )
    assert "must be known at conversion" in str(refusal(rounded))


SELECT = "m = Greater(x, zero) nz = NonZero(m) at = Transpose(nz) v = GatherND(x, at)"
ROWS = """
    first = Gather<axis=1>(x, i0)  m = Greater(first, zero)
    nz = NonZero(m)  at = Transpose(nz)  v = GatherND(x, at)"""
# How PyTorch writes `x[mask] = new`.
ASSIGN = """
    size = Shape(x)  wide = Expand(mask, size)  nz2 = NonZero(wide)  at2 = Transpose(nz2)
    flat = Reshape(new, minus)  shape = Shape(at2)  count = Gather(shape, i0)
    end = Unsqueeze(count, n0)  used = Slice(flat, n0, end, n0)  y = ScatterND(x, at2, used)"""
MASKED = {
    "function": f"{SELECT} r = Sqrt(v) u = Mul(r, v) y = ScatterND(x, at, u)",
    "mask computed twice": f"{SELECT} new = Log(v) mask = Greater(x, zero) {ASSIGN}",
    "rows": f"{ROWS} p = MatMul(v, w) new = Softmax(p) mask = Unsqueeze(m, n1) {ASSIGN}",
    "values in order": f"mask = Greater(x, zero) new = Identity(w) {ASSIGN}",
    "fill": f"{SELECT} s = Shape(v) u = Expand(half, s) y = ScatterND(x, at, u)",
    "zeros": f"{ROWS} s = Shape(v) u = ConstantOfShape(s) y = ScatterND(x, at, u)",
    "counted by a sum": f"""{ROWS} k = Cast<to=7>(m) n = ReduceSum(k) s = Concat<axis=0>(n, n4)
        row = Gather(w, i0) a = Expand(row, s) b = Expand(v, s) u = Mul(a, b)
        y = ScatterND(x, at, u)""",
    "accumulate": f'{ROWS} y = ScatterND<reduction="add">(x, at, v)',
    "multiply": f'{SELECT} y = ScatterND<reduction="mul">(x, at, v)',
    "indices": f"{ROWS} i = Squeeze(nz, n0) g = Gather(w, i) y = ScatterND(x, at, g)",
    "columns": f"""{ROWS} c = CumSum(v, i1) p = Pad(c, pads) k = ArgMax<axis=1>(v)
        g = GatherElements<axis=1>(p, k) u = Add(v, g) y = ScatterND(x, at, u)""",
    "assign to a column": f"""{ROWS} s = Shape(v) n = Gather(s, i0) r = Range(i0, n, i1)
        rows = Unsqueeze(r, n1) size = Shape(rows) column = Expand(n2, size)
        to = Concat<axis=1>(rows, column) f = Cast<to=1>(r) u = ScatterND(v, to, f)
        y = ScatterND(x, at, u)""",
    "sum": f"{ROWS} y = ReduceSum(v, n0)",
    "mean": f"{SELECT} y = ReduceMean(v)",
    "integers": f"""{SELECT} c = Ceil(v) k = Cast<to=7>(c) q = Div(n5, k) u = Cast<to=1>(q)
        y = ScatterND(x, at, u)""",
}


@pytest.mark.parametrize("name", MASKED)
def test_masked_assignment(name):
    model = model_of("float[4, 4] x", MASKED[name], w=random((4, 4), seed=1), pads=[0, 1, 0, 0])
    x = random((4, 4))
    x[:, 0] = [1, -0.5, 2, -1]
    converted = check(model, {"x": x})
    assert not count_operators(converted)["SCATTER"]
    for other in (abs(x), -abs(x)):
        assert tosa_tools.diff(model, converted, inputs={"x": other}).ok


@pytest.mark.parametrize(
    "use",
    [
        "u = Softmax(v) y = ScatterND(x, at, u)",
        "u = CumSum(v, i0) y = ScatterND(x, at, u)",
        "u = Add(v, row) y = ScatterND(x, at, u)",
        "u = Reshape(v, sixteen) y = ReduceSum(u)",
        "s = Shape(v) none = Equal(s, n0) y = Where(none, x, zero)",
        "o = Less(x, zero) n = NonZero(o) to = Transpose(n) y = ScatterND(x, to, v)",
        "to = Mul(at, n0) y = ScatterND(x, to, v)",
    ],
)
def test_a_use_that_needs_the_true_length_is_blamed_on_the_non_zero(use):
    model = model_of("float[4, 4] x", f"{SELECT} {use}", row=random((16,)), sixteen=[16])
    (error,) = refusal(model).errors
    assert error.op_type == "NonZero" and "depends on run-time values" in error.message
    assert "outputs=['m'" in error.hint or "outputs=['o'" in error.hint


@pytest.mark.parametrize(
    "use", ["y = Identity(v)", "y = Shape(v)", "u = Slice(v, n0, n2) y = ReduceSum(u)"]
)
def test_a_selection_can_be_an_output_or_be_counted_or_cut(use):
    model, x = model_of("float[4, 4] x", f"{SELECT} {use}"), random((8, 4, 4))
    x[0], x[1] = -abs(x[0]), abs(x[1])
    converted = tosa_tools.convert(model)
    for sample in x:
        got, wanted = converted.run({"x": sample}), run_onnxruntime(model, {"x": sample})["y"]
        assert np.allclose(got["y"][: got["y_count"][0] if "y_count" in got else None], wanted)


NOISY = "r = RandomNormalLike(x) e = Exp(x) s = Mul(r, e) n = Mul(s, scale) y = Add(x, n)"


def test_noise_times_zero_is_zero():
    model, x = model_of("float[8] x, float scale", NOISY), random((8,))
    converted = check(model, {"x": x}, x, constants={"scale": 0})
    assert tosa_tools.diff(model, converted).ok
    (error,) = refusal(model, constants={"scale": 0.5}).errors
    assert error.op_type == "RandomNormalLike" and "from_tensors=['r']" in error.hint


def test_any_other_tensor_times_zero_keeps_its_nan():
    x = np.float32([1, np.nan, np.inf])
    check(model_of("float[3] x", "y = Mul(x, zero)"), {"x": x})


def test_noise_inside_a_run_time_branch_is_found():
    body = """y = If(c) <
        then_branch = a () => (p) { p = RandomUniformLike(x) },
        else_branch = b () => (q) { q = Neg(x) }>"""
    assert "cannot draw random" in str(refusal(model_of("float[2] x, bool c", body)))
