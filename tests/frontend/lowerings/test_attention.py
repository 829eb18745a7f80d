import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from tests.support.models import check, random, run_onnxruntime, single

OPERANDS = ["q", "k", "v", "mask", "past_key", "past_value", "counts"]


def attention(inputs, opset=24, **about):
    order = [name if name in inputs else "" for name in OPERANDS]
    while not order[-1]:
        order.pop()
    return single("Attention", inputs, order=order, opset=opset, **about)


@given(
    st.data(),
    st.sampled_from([1, 2, 4]),
    st.sampled_from(["none", "past", "counts"]),
    st.sampled_from([None, "bool", "float32"]),
)
def test_agrees_with_onnxruntime(data, heads, cache, mask):
    inputs = {
        "q": random((2, 4, 3, 8)),
        "k": random((2, heads, 5, 8)),
        "v": random((2, heads, 5, 6)),
    }
    about = {
        "is_causal": data.draw(st.integers(0, 1)),
        "softcap": data.draw(st.sampled_from([0.0, 1.5])),
    }
    if data.draw(st.booleans()):
        inputs = {n: x.swapaxes(1, 2).reshape(2, x.shape[2], -1) for n, x in inputs.items()}
        about |= {"q_num_heads": 4, "kv_num_heads": heads, "scale": 0.2}
    if cache == "past":
        inputs |= {"past_key": random((2, heads, 2, 8)), "past_value": random((2, heads, 2, 6))}
        about |= {
            "outputs": ["y", "keys", "values", "scores"],
            "qk_matmul_output_mode": data.draw(st.sampled_from([0, 1, 3])),
        }
    elif cache == "counts":
        inputs["counts"] = np.int64([4, 2])
    if mask:
        batch = data.draw(st.sampled_from([(), (2, 1), (2, 4)]))
        inputs["mask"] = random((*batch, 3, 7 if cache == "past" else 5), mask)
    check(attention(inputs, **about), inputs)


def test_a_window_is_a_band_of_the_mask():
    inputs = {name: random((1, 2, 6, 4), np.float16, seed) for seed, name in enumerate("qkv")}
    ahead = np.arange(6) - np.arange(6)[:, None]
    masked = inputs | {"mask": (ahead >= -2) & (ahead <= 1)}
    expected = run_onnxruntime(attention(masked), masked)
    check(attention(inputs, 29, left_window_size=2, right_window_size=1), inputs, expected)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "about"),
    [((2, 3, 5, 8), {}), ((2, 5, 24), {"num_heads": 3, "rotary_embedding_dim": 4})],
)
def test_rotary_embedding(shape, about, interleaved):
    half = about.get("rotary_embedding_dim", 8) // 2
    inputs = {"x": random(shape), "cos": random((9, half)), "sin": random((9, half), seed=1)}
    inputs["ids"] = np.arange(10).reshape(2, 5) * 4 % 9
    check(single("RotaryEmbedding", inputs, opset=23, interleaved=interleaved, **about), inputs)


@pytest.mark.parametrize(("opset", "row"), [(23, [True, True, True]), (24, [True, False, False])])
def test_a_mask_of_one_column_broadcasts_before_opset_24_and_is_padded_from_then_on(opset, row):
    inputs = {name: random((1, 2, 3, 4), seed=seed) for seed, name in enumerate("qkv")}
    whole, column = (inputs | {"mask": np.array([keys] * 3)} for keys in (row, [True]))
    check(attention(column, opset), column, run_onnxruntime(attention(whole, opset), whole))


@pytest.mark.parametrize("precision", [TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE])
def test_a_softmax_precision_other_than_float_gives_a_warning(precision):
    inputs = {name: random((1, 2, 3, 4), seed=seed) for seed, name in enumerate("qkv")}
    expected = run_onnxruntime(attention(inputs), inputs)
    converted = check(attention(inputs, softmax_precision=precision), inputs, expected)
    assert ("softmax_precision" in str(converted.warnings)) == (precision != TensorProto.FLOAT)
