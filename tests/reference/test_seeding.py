import numpy as np
import pytest
from onnx import helper

from tests.support.onnx_text import parse
from tosa_tools.data.coercion import Expected
from tosa_tools.reference.inputs.seeding import ranges_by_trial, seeded_samples
from tosa_tools.reference.ort.runner import OnnxRunner

WEIGHTS = {
    "table": np.ones((7, 1), np.float32),
    "one": np.float32(1),
    "w": np.ones((1, 1, 1), np.float32),
    "steps": np.ones((5, 2000, 1), np.float32),
}
SORTED = "n = Shape (x)  s, i = TopK (x, n) "


def drawn(port, runner, seed):
    (sample,) = seeded_samples([port], ranges_by_trial([port], runner), {}, (), seed, 1)
    return sample.arrays


def seeded(dtype, body, seed=0):
    model = parse(f"g ({dtype}[2000] x) => (float y) {{ {body} }}", **WEIGHTS)
    element = helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    runner = OnnxRunner(model, None, ["y"])
    inputs = drawn(Expected("x", element, (2000,)), runner, seed)
    assert np.isfinite(runner.run(inputs)["y"]).all()
    return inputs["x"]


@pytest.mark.parametrize(
    ("dtype", "body", "low", "high"),
    [
        ("uint8", "y = Identity (x)", 0, 255),
        ("int8", "y = Identity (x)", -128, 127),
        ("bool", "y = Not (x)", 0, 1),
        ("int64", "y = Gather (table, x)", 0, 6),
        ("int64", "y = Gather <axis = 1> (table, x)", 0, 0),
        ("float", "i = Cast <to = 7> (x)  y = Gather (table, i)", 0, 6),
        ("int32", "i = Add (x, x)  y = Gather (table, i)", 0, 1),
        ("int32", 'y = RNN <hidden_size = 1> (steps, w, w, "", x)', 1, 5),
        ("int32", f'{SORTED} y = RNN <hidden_size = 1> (steps, w, w, "", s)', 1, 5),
        ("int32", "y = Div (x, x)", 1, 4),
        ("float", "y = Log (x)", 0.5, 4),
        ("int64", "y = Cast <to = 9> (x)", 0, 1),
        ("int64", "f = Cast <to = 1> (x)  y = Sub (one, f)", 0, 1),
    ],
)
def test_inputs_fill_the_range_that_their_use_allows(dtype, body, low, high):
    x = seeded(dtype, body)
    assert (float(x.min()), float(x.max())) == pytest.approx((low, high), abs=0.02)


def test_the_seed_decides():
    first, again, other = (seeded("float", "y = Relu (x)", seed) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


def test_one_row_is_always_shorter_than_the_sequence():
    text = 'g (int32[1] x) => (float y) { y = RNN <hidden_size = 1> (steps, w, w, "", x) }'
    model = parse(text, w=WEIGHTS["w"], steps=np.ones((2, 1, 1), np.float32))
    runner, lengths = OnnxRunner(model, None, ["y"]), Expected("x", np.dtype(np.int32), (1,))
    assert {drawn(lengths, runner, seed)["x"].item() for seed in range(8)} == {1}
