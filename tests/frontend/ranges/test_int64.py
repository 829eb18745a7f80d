"""Tests that int64 gives ONNX's result in 32 bits, or that the model or the data is refused."""

import numpy as np
import pytest
from onnx.helper import tensor_dtype_to_np_dtype as dtype_of

import tosa_tools
from tests.support.models import check, random, refusal
from tests.support.onnx_text import parse

LOWEST, HIGHEST = -(2**31), 2**31 - 1
NUMBERS = {f"n{n}": np.int64(n) for n in (0, 1, 2, 4, 31, 251, 4096, 86400, 1000003)}
OTHERS = {"axis": np.int64([1]), "table": random((251, 4)), "one": np.float32(1)}


def model_of(inputs, body, **weights):
    return parse(f"g ({inputs}) => (y) {{ {body} }}", **NUMBERS | OTHERS | weights)


def recorded(converted):
    return {name: port.range for name, port in converted.graph.record.inputs.items()}


def loop(state_step, limit="n"):
    return f"""y = Loop({limit}, "", x) <body = b (int64 i, bool c, int64 s) => (bool d, int64 t) {{
        d = Identity(c) {state_step} }}>"""


HASH = "p = Mul(x, n1000003) r = Mod(p, n251) y = Gather(table, r)"
WIDE = "x = Cast<to=7>(narrow)"


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("int32[4] narrow", f"{WIDE} {HASH}"),
        ("int16[4] narrow", f"{WIDE} {HASH}"),
        ("float[4] narrow", f"{WIDE} {HASH}"),
        ("int64[4] x", HASH),
        ("int64[4] x", "pad = Equal(x, n0) p = Mul(x, n1000003) y = Where(pad, x, p)"),
        ("int32[4] narrow", f"{WIDE} y = Mul(x, x)"),
        ("int32[4] narrow", f"{WIDE} y = Add(x, x)"),
        ("int32[1, 4] narrow", f"{WIDE} y = ReduceSum(x, axis)"),
        ("int32[1, 4] narrow", f"{WIDE} y = CumSum(x, n1)"),
        ("int32[4] narrow", f"{WIDE} y = MatMul(x, x)"),
        ("uint8[1, 5] narrow", f"{WIDE} y = ReduceProd(x)"),
        ("uint8[4] narrow", f"{WIDE} y = Pow(x, n4)"),
        ("uint8[4] narrow", f"{WIDE} y = Pow(n2, x)"),
        ("int64[4] x", "y = Mul(x, n86400)"),
        ("int64[4] x", "a = Mul(x, n31) b = Add(a, x) c = Mul(b, n31) y = Mul(c, n31)"),
        ("int64[4] x", "p = Mul(x, n1000003) q = Div(p, n251) m = Mul(q, n251) r = Sub(p, m)"
            " y = Gather(table, r)"),
        ("float[4, 9000] scores", "x = ArgMax<axis=1>(scores) y = Mul(x, n1000003)"),
        ("float[4] seconds", "nanos = Mul(seconds, billion) y = Cast<to=7>(nanos)"),
        ("int64[4] x", "y = Greater(x, epoch)"),
        ("int64 x, int64 n", loop("m = Mul(s, n31) t = Add(m, i)")),
        ("int64[4] x, bool c", """y = If(c) <then_branch = a () => (p) { p = Mul(x, n1000003) },
            else_branch = b () => (q) { q = Neg(x) }>"""),
    ],
)  # fmt: skip
def test_overflow_that_types_or_constants_show_is_refused(inputs, body):
    model = model_of(inputs, body, billion=np.float32(1e9), epoch=np.int64(1_700_000_000_000))
    (error,) = refusal(model).errors
    assert error.code == "out-of-range" and "32 bits" in error.message
    assert ("ranges=" in error.hint) == ("scores" not in inputs)


def test_the_hint_gives_the_widest_range_that_converts():
    model = model_of("int32[2] narrow", f"{WIDE} {HASH}")
    assert "ranges={'narrow': [-2147, 2147]}" in str(refusal(model))
    converted = check(model, {"narrow": np.int32([2147, -2147])}, ranges={"narrow": (-2147, 2147)})
    assert recorded(converted) == {"narrow": (-2147, 2147)}
    assert refusal(model, ranges={"narrow": (0, 2148)}).errors[0].op_type == "Mul"


@pytest.mark.parametrize(
    ("body", "low", "high"),
    [
        ("y = Identity(x)", LOWEST, HIGHEST),
        ("y = Mod(x, n251)", LOWEST, HIGHEST),
        ("y = Add(x, n1)", LOWEST, HIGHEST - 1),
        ("y = Neg(x)", LOWEST + 1, HIGHEST),
        ("y = Mul(x, n4)", LOWEST // 4, HIGHEST // 4),
        ("y = Mul(x, x)", -46340, 46340),
        ("y = ReduceSum(x, axis)", LOWEST // 2, HIGHEST // 2),
        ("y = Sub(x, epoch)", LOWEST + 1_700_000_000, HIGHEST),
        ("c = Clip(x, n0, n251) y = Mul(c, n1000003)", LOWEST, HIGHEST),
        ("r = Mod(x, n251) y = Mul(r, n1000003)", LOWEST, HIGHEST),
        ("y = Gather(table, x)", -251, 250),
        ("p = Add(x, n4) y = Gather(table, p)", -255, 246),
        ("y = Less(x, largest)", LOWEST, HIGHEST),
        ("y = Equal(x, largest)", LOWEST, HIGHEST),
        ("y = Min(x, largest)", LOWEST, HIGHEST),
    ],
)
def test_an_int64_input_is_right_up_to_the_ends_of_its_recorded_range(body, low, high):
    numbers = {"epoch": np.int64(1_700_000_000), "largest": np.int64(2**63 - 1)}
    model = model_of("int64[2, 2] x", body, **numbers)
    converted = check(model, {"x": np.int64([[low, low], [high, high]])})
    assert recorded(converted) == {"x": (low, high)} and not converted.warnings
    for outside in (low - 1, high + 1):
        with pytest.raises(tosa_tools.UsageError, match=f"holds {outside}"):
            converted.run({"x": np.full((2, 2), outside)})


def test_a_constant_that_would_win_is_not_saturated():
    model = model_of("int64[2] x", "y = Max(x, large)", large=np.int64(2**40))
    assert "does not fit int32" in str(refusal(model))


def test_each_input_is_narrowed_only_by_its_own_uses():
    body = "a = Mul(x, n4) b = Add(count, n1) y = Concat<axis=0>(a, b)"
    converted = tosa_tools.convert(model_of("int64[1] x, int64[1] count", body))
    assert recorded(converted) == {"x": (LOWEST // 4, HIGHEST // 4), "count": (LOWEST, HIGHEST - 1)}


POOLING = """m = Cast<to=1>(narrow) w = Mul(h, m) total = ReduceSum(w, axis)
    n = ReduceSum(x, axis) f = Cast<to=1>(n) y = Div(total, f)"""


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("int32[1, 8] narrow", f"{WIDE} c = CumSum(x, n1) p = Sub(c, n1) y = Gather(table, p)"),
        ("int32[1, 8] narrow, float[1, 8] h", f"{WIDE} {POOLING}"),
        ("int32[1, 8] narrow", f"{WIDE} p = Add(x, n2) y = Div(p, n4)"),
        ("int32[1, 8] narrow", "s = ReduceSum(narrow, axis) x = Cast<to=7>(s) y = Add(x, n1)"),
        ("int64[1, 8] x", "hidden = Sub(n1, x) y = Mul(hidden, n1000003)"),
        ("int64[512, 512] x", "s = ReduceSum(x) y = Mul(s, n31)"),
        ("int64[8] x, int64[8] at", "p = Mul(x, n4096) q = Add(p, at) y = Gather(long, q)"),
        ("bool[1, 8] narrow", f"{WIDE} c = CumSum(x, n1) y = Mul(c, n1000003)"),
        ("float[8] h", "e = Exp(h) c = Ceil(e) x = Cast<to=7>(c) y = CumSum(x, n0)"),
        ("float[8] h", "p = Mul(h, pcm) y = Cast<to=7>(p)"),
        ("int64 x, int64 n", loop("t = Add(s, i)")),
        ("int64 x, int64 n", loop("m = Mul(s, n31) a = Add(m, i) t = Mod(a, n1000003)")),
    ],
)
def test_ids_masks_lengths_and_counters_need_no_option(inputs, body):
    model = model_of(inputs, body, long=random((9000,)), pcm=np.float32(32768))
    types = {about.name: about.type.tensor_type for about in model.graph.input}
    shapes = {name: [dim.dim_value for dim in x.shape.dim] for name, x in types.items()}
    check(model, {name: np.ones(shapes[name], dtype_of(x.elem_type)) for name, x in types.items()})


def test_a_loop_is_right_for_its_longest_recorded_run():
    model = model_of("int64 x", loop("t = Add(s, n1000003)", "n251"))
    highest = HIGHEST - 251 * 1000003
    converted = check(model, {"x": np.array(highest)}, rnn="loop")
    assert recorded(converted)["x"][1] == highest


def test_a_float_that_is_cast_to_int64_has_a_range():
    converted = check(model_of("float[1] t", "y = Cast<to=7>(t)"), {"t": np.float32([2e9])})
    with pytest.raises(tosa_tools.UsageError, match="outside the range"):
        converted.run({"t": np.float32([1.7e12])})


def test_data_outside_the_range_is_refused_wherever_it_is_read(tmp_path):
    model = model_of("int64[1] x, float[1] h", "p = Mul(x, x) f = Cast<to=1>(p) y = Mul(f, h)")
    tosa_tools.convert(model).save(path := tmp_path / "model.tosa")
    data = {"x": np.int64([50000]), "h": np.float32([1])}
    samples = {"x": np.arange(64)[:, None] * 1000, "h": random((64, 1))}
    for use in (
        lambda: tosa_tools.run(path, data),
        lambda: tosa_tools.run(path, data, real=True),
        lambda: tosa_tools.diff(model, path, inputs=data),
        lambda: tosa_tools.convert(model, quantize="int16", calibration=samples),
    ):
        with pytest.raises(tosa_tools.UsageError, match="outside the range -46340 to 46340"):
            use()


@pytest.mark.parametrize(
    ("dtype", "ends"),
    [("int64", (1000, 2000)), ("int64", (-3, 3)), ("uint8", (200, 210)), ("float", (50, 600))],
)
def test_seeded_inputs_stay_within_a_recorded_range(dtype, ends):
    model = model_of(f"{dtype}[64] narrow", f"{WIDE} {HASH}")
    converted = tosa_tools.convert(model, ranges={"narrow": ends})
    assert tosa_tools.diff(model, converted).ok and tosa_tools.diff(converted, converted).ok


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"z": (0, 1)}, "no input of numbers is named 'z'"),
        ({"x": (2, 1)}, "2 is above 1"),
        ({"x": (0,)}, "list of length 2"),
        ({"x": (0, 0.5)}, "Expected int"),
        ({"x": (0, 2**31)}, "can take only -2147483648 to 2147483647"),
    ],
)
def test_a_wrong_range_is_a_usage_error(ranges, message):
    with pytest.raises(tosa_tools.UsageError, match=message):
        tosa_tools.convert(model_of("int64[1] x", "y = Neg(x)"), ranges=ranges)
