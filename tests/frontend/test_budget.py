"""A tiny model that stands for huge work is refused before the work."""

import numpy as np
import pytest

import tosa_tools
from tests.support.models import random, refusal
from tests.support.onnx_text import parse

HUGE = {
    "ones": "c = ConstantOfShape <value = float[1] {1}> (long)  d = Erf (c)",
    "tile": "d = Tile (one, long)",
    "range": "d = Range (zero, far, step)",
    "pad": "d = Pad (one, pads)",
    "outer_sum": "c = Range (zero, near, step)  e = Unsqueeze (c, last)  d = Add (c, e)",
    "product": "c = Expand (one, square)  d = MatMul (c, c)",
    "convolution": "c = Expand (one, image)  e = Expand (one, kernel)  d = Conv (c, e)",
    "one_hot": "i = Cast <to = 7> (x)  d = OneHot (i, long, pair)",
    "resize": "c = Expand (one, pixel)  d = Resize (c, , , poster)",
    "in_onnxruntime": "n = Cast <to = 7> (near)  d = MelWeightMatrix (n, n, n, zero, step)",
    "doubling": "c0 = Identity (one)  "
    + "  ".join(f"c{n + 1} = Concat <axis = 0> (c{n}, c{n})" for n in range(29))
    + "  d = Identity (c29)",
}
CONSTANTS = {
    "one": np.ones(1, "f4"),
    "pair": np.ones(2, "f4"),
    "zero": np.float32(0),
    "step": np.float32(1),
    "near": np.float32(20_000),
    "far": np.float32(4e8),
    "long": [400_000_000],
    "pads": [0, 400_000_000],
    "last": [1],
    "square": [4000, 4000],
    "image": [1, 1, 3000, 3000],
    "pixel": [1, 1, 2, 2],
    "poster": [1, 1, 16000, 16000],
    "kernel": [1, 1, 1000, 1000],
}


def adding(body):
    text = f"g (float[1] x) => (y) {{ {body}  r = ReduceSum <keepdims = 0> (d)  y = Add (x, r) }}"
    return parse(text, **CONSTANTS)


def assert_over_budget(model, **options):
    error = refusal(model, **options)
    assert [each.code for each in error.errors] == ["over-budget"]
    assert error.errors[0].node and "budget=" in str(error)


@pytest.mark.parametrize("name", HUGE)
def test_huge_constants(name):
    assert_over_budget(adding(HUGE[name]))


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ("1", "w = ConstantOfShape (long)  y = Add (x, w)"),
        ("1", "y = Expand (one, long)"),
        ("1, 1, 4, 4", 'y = Resize <mode = "cubic"> (x, , , wide)'),
        ("1, 1, 3, 3", "y = Resize (x, , , wide)"),
        ("20000, 20000", "e = EyeLike (x)  y = Add (x, e)"),
        ("1, 400000000", "y = Hardmax (x)"),
        ("1, 1, 22000, 1", "y = Attention <is_causal = 1> (x, x, x)"),
        ("2, 50000000, 1", "y = LSTM <hidden_size = 1> (x, gates, gates)"),
        ("1, 2000000, 1, 1", "w = Expand (one, pairs)  y = Conv <group = 1000000> (x, w)"),
        ("400000000", "s = SplitToSequence (x)  y = ConcatFromSequence <axis = 0> (s)"),
    ],
)
def test_huge_work_for_a_run_time_tensor(shape, body):
    more = {"wide": [1, 1, 3, 100_000_001], "pairs": [2_000_000, 2, 1, 1]}
    text = f"g (float[{shape}] x) => (y) {{ {body} }}"
    assert_over_budget(parse(text, 23, 10, gates=random((1, 4, 1)), **CONSTANTS, **more))


@pytest.mark.parametrize(
    "body",
    [
        "y = Loop (turns, , x) <body = b (int64 i, bool c, float[40] p) => (bool d, float[40] q) {"
        "  d = Identity (c)  q = Asin (p) }>",
        "s = SplitToSequence (x)"
        "  m = SequenceMap <body = b (float[1] p) => (float[1] q) { q = Asin (p) }> (s)"
        "  y = ConcatFromSequence <axis = 0> (m)",
    ],
)
def test_a_body_counts_by_its_operators(body):
    text = f"g (float[40] x) => (y) {{ {body} }}"
    model = parse(text, turns=np.int64(40))
    assert_over_budget(model, rnn="unroll", budget=0.001)
    assert tosa_tools.convert(model, rnn="unroll", budget=0.02).outputs


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ("20000, 20000", "b = Softmax (a)"),
        ("1, 4, 8000, 8000", "b = AveragePool <kernel_shape = [7000, 7000]> (a)"),
        (
            "1, 64, 3, 3",
            "w = DequantizeLinear (codes, step)  b = ConvTranspose <strides = [700, 700]> (a, w)",
        ),
    ],
)
def test_huge_work_for_an_npu(shape, body):
    text = f"""g (int8[{shape}] x) => (y) {{
        a = DequantizeLinear (x, step)  {body}  y = QuantizeLinear (b, step) }}"""
    model = parse(text, codes=random((64, 64, 2, 2), np.int8), **CONSTANTS)
    assert_over_budget(model, target="ethos-u55")


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("ethos-u55", "g (int32[4] x) => (y) { y = Pad (x, pads) }"),
        ("ethos-u55", "g (int8[100000000, 6, 1] x) => (y) { y = Gather <axis = 1> (x, order) }"),
        (
            "ethos-u85",
            """g (int8[1000000, 1, 12, 12] x) => (y) {
                a = DequantizeLinear (x, step)
                b = AveragePool <kernel_shape = [9, 9], pads = [1, 1, 1, 1]> (a)
                y = QuantizeLinear (b, step) }""",
        ),
    ],
    ids=["a remedy's constant", "a rule's indices", "a remedy for each image"],
)
def test_huge_rewrites_for_an_npu(target, text):
    assert_over_budget(parse(text, order=[0, 2, 5, 1, 3, 0, 4, 1], **CONSTANTS), target=target)


@pytest.mark.parametrize(
    "text",
    [
        "g (int8[1000, 2, 500000, 2] x) => (y) { y = Transpose <perm = [3, 2, 1, 0]> (x) }",
        "g (int32[1, 40000] x) => (y) { y = Tile (x, times) }",
    ],
    ids=["a rule", "a remedy"],
)
def test_a_rewrite_need_not_count_its_own_operators(text):
    assert_over_budget(parse(text, times=[200, 1]), target="ethos-u55", budget=0.002)


def test_each_build_of_a_search_has_the_whole_budget():
    """One build of this model makes about 200 of the 500 operators that are allowed."""
    model = parse(
        "g (float[3, 1, 4] x) => (y) { y = LSTM <hidden_size = 4> (x, w, w) }", w=random((1, 16, 4))
    )
    samples = {"x": random((16, 3, 1, 4))}
    assert tosa_tools.convert(model, quantize="auto", calibration=samples, budget=0.002).outputs


def test_a_foreign_file_is_not_rewritten_without_end():
    text = "g (int32[4] x) => (y) { y = Pad (x, pads) }"
    foreign = tosa_tools.convert(parse(text, **CONSTANTS), target="integer")
    with pytest.raises(tosa_tools.InvalidModelError, match="does not suit target"):
        tosa_tools.compile(foreign, accelerator="ethos-u55-128")


def test_the_factor_moves_the_limit():
    model = adding("d = Range (zero, near, step)")
    assert_over_budget(model, budget=1e-4)
    assert tosa_tools.convert(model).run({"x": np.zeros(1, "f4")})["y"] == pytest.approx(2e8, 1e-3)
    with pytest.raises(tosa_tools.UsageError, match="float > 0"):
        tosa_tools.convert(model, budget=0)


def test_a_model_may_fold_its_own_weights():
    text = "g (float[1, 512] x) => (y) { t = Neg (w)  y = MatMul (x, t) }"
    assert tosa_tools.convert(parse(text, w=random((512, 512))), budget=0.014).outputs


def test_functions_that_double():
    header = '<domain: "local", opset_import: ["" : 19, "local" : 1]>'
    functions = [
        f"{header} f{n} (a) => (c) {{ b = local.f{n + 1} (a)  c = local.f{n + 1} (b) }}"
        for n in range(40)
    ]
    last = f"{header} f40 (a) => (c) {{ c = Neg (a) }}"
    assert_over_budget(
        parse(" ".join(["g (float[4] x) => (y) { y = local.f0 (x) }", *functions, last]))
    )


def test_a_million_recurrent_steps():
    text = "g (float[1000000, 1, 1] x) => (y) { a, y = LSTM <hidden_size = 1> (x, w, w) }"
    assert_over_budget(parse(text, w=random((1, 4, 1))), rnn="unroll")


def test_a_loop_of_a_billion_turns_has_no_reference():
    text = """g (float[4] x) => (y) {
        y = Loop (turns, yes, x) <body = b (int64 i, bool c, float[4] p) => (bool d, float[4] q) {
            d = Identity (c)  q = Neg (p) }> }"""
    model = parse(text, turns=np.int64(10**9), yes=np.array(True))
    with pytest.raises(tosa_tools.TosaToolsError, match="does not end within"):
        tosa_tools.diff(model, tosa_tools.convert(model))
