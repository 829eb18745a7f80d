"""Empty, rank-0 and rank-7 tensors inside a graph, and Gemm beyond matrices."""

import numpy as np
import pytest

from tests.support.models import check, random, single
from tests.support.onnx_text import parse

X = {"x": random((2, 3))}
NUMBERS = {"zero": [0], "one": [1], "first": 0, "yes": True, "pair": np.float32([0, 1])}
SAME = "body = b (float[3] e) => (float[3] o) { o = Neg(e) }"
ROW = "(int64 i, bool c) => (bool d, float[3] o) { d = Identity(c)\n o = Gather(x, i) }"


@pytest.mark.parametrize(
    "step",
    [
        "r = CumSum<exclusive = 1>(none, first)",
        "r = Hardmax(none)",
        "r = Trilu(none)",
        "r, at = TopK<axis = 0>(x, zero)",
        "r = GatherElements(x, places)",
        "r = ScatterElements(none, places, none)",
        "tuples = Slice(places, zero, one, one)\n r = GatherND(x, tuples)",
        'r = Einsum<equation = "ij,ik->jk">(none, none)',
        "three = Constant<value_int = 3>()\n row = ArgMax<axis = 1, keepdims = 0>(none)\n"
        "r = OneHot(row, three, pair)",
        f"r = Scan<num_scan_inputs = 1, {SAME}>(none)",
        f"r = Loop(first, yes) <body = b {ROW}>",
    ],
)
def test_an_empty_tensor_passes_through(step):
    model = parse(
        f"""g (float[2, 3] x) => (float[] y) {{
            none = Slice(x, zero, zero, zero)
            places = Cast<to = 7>(none)
            {step}
            y = Concat<axis = 0>(x, r)
        }}""",
        **NUMBERS,
    )
    extra = np.zeros((3 * ("Einsum" in step), 3), np.float32)
    check(model, X, np.concatenate([X["x"], extra]))


@pytest.mark.parametrize(
    "step",
    [
        "r = CumSum<reverse = 1>(deep, first)",
        "r = Hardmax<axis = 3>(deep)",
        "r = Trilu(deep)",
        "r, at = TopK<axis = 2>(deep, one)",
        "at = ArgMin<axis = 4>(deep)\n r = GatherElements<axis = 4>(deep, at)",
        "at = ArgMax<axis = 1>(deep)\n u = ReduceMin(deep, one)\n"
        "r = ScatterElements<axis = 1>(deep, at, u)",
        'r = Einsum<equation = "a...b,b...a->...">(deep, deep)',
    ],
)
def test_a_tensor_may_have_rank_7_inside(step):
    model = parse(
        f"g (float[128] x) => (float[] y) {{ deep = Reshape(x, s)\n {step}\n y = Flatten(r) }}",
        s=[2] * 7,
        **NUMBERS,
    )
    check(model, {"x": random((128,))})


@pytest.mark.parametrize("rnn", ["unroll", "loop"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16"])
def test_a_scan_over_scalars_of_any_type(rnn, dtype):
    model = parse(f"""g ({dtype} s, {dtype}[4] x) => ({dtype} last, {dtype}[4] y) {{
        last, y = Scan<num_scan_inputs = 1, body = b ({dtype} a, {dtype} e)
            => ({dtype} p, {dtype} q) {{
            p = Identity(e)
            q = Identity(a)
        }}>(s, x)
    }}""")
    check(model, {"s": random((), dtype), "x": random((4,), dtype)}, rnn=rnn)


@pytest.mark.parametrize("shape", [(4,), (4, 2), (2, 4, 3), (2, 1, 4, 3)])
def test_gemm_takes_any_rank(shape):
    inputs = {"a": random(shape), "b": random((5, 4)), "c": random((5,))}
    a = inputs["a"].swapaxes(-1, -2) if len(shape) > 1 else inputs["a"]
    model = single("Gemm", inputs, opset=29, alpha=2.0, transA=1, transB=1)
    check(model, inputs, 2 * a @ inputs["b"].T + inputs["c"])
