import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tosa_tools
from tests.support.models import check, count_operators, random, refusal, single
from tosa_tools.frontend.tensors import ordering

SHAPES = st.lists(st.integers(1, 5), min_size=1, max_size=4).map(tuple)
DTYPES = st.sampled_from(
    ["float32", "float16", "int8", "uint8", "int16", "uint16", "int32", "int64"]
)


def with_ties(shape, dtype):
    """Few distinct values, among them the extremes of the type."""
    if np.dtype(dtype).kind == "f":
        pool = [-np.inf, -1.5, -0.0, 0, 2, np.inf]
    else:
        limits = np.iinfo("int32" if dtype == "int64" else dtype)
        pool = [limits.min, limits.min + 1, 0, 7, limits.max - 1, limits.max]
    return np.random.default_rng(shape).choice(np.array(pool, dtype), shape)


def top_k(x, k, axis, largest):
    keys = np.where(np.isnan(x), np.inf, x.astype(float))
    order = np.argsort(-keys if largest else keys, axis, kind="stable").take(range(k), axis)
    return {"y": np.take_along_axis(x, order, axis), "i": order}


def top_k_model(x, k, **attributes):
    return single("TopK", {"x": x}, {"k": np.array([k])}, outputs="yi", **attributes)


@given(SHAPES, DTYPES, st.sampled_from(["ArgMax", "ArgMin"]), st.data())
def test_arg_extremes_settle_ties(shape, dtype, op_type, data):
    x, axis = with_ties(shape, dtype), data.draw(st.integers(-len(shape), len(shape) - 1))
    keep, last = data.draw(st.booleans()), data.draw(st.booleans())
    model = single(op_type, {"x": x}, axis=axis, keepdims=keep, select_last_index=last)
    found = getattr(np, op_type.lower())(np.flip(x, axis) if last else x, axis, keepdims=keep)
    check(model, {"x": x}, np.asarray(shape[axis] - 1 - found if last else found))


def test_argmax_finds_the_first_nan():
    x = np.array([[1, np.nan, np.inf, np.nan], [-np.inf] * 4], np.float32)
    check(single("ArgMax", {"x": x}, axis=1, keepdims=0), {"x": x}, np.array([1, 0]))


@given(SHAPES, st.sampled_from([11, 13]), st.data())
def test_hardmax(shape, opset, data):
    x = {"x": np.round(random(shape))}
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    check(single("Hardmax", x, axis=axis, opset=opset), x)


@given(SHAPES, DTYPES, st.sampled_from([1, 40]), st.booleans(), st.data())
def test_top_k_prefers_the_lower_index(shape, dtype, stretch, largest, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    shape = (*shape[:axis], shape[axis] * stretch + stretch // 3, *shape[axis + 1 :])
    x, k = with_ties(shape, dtype), data.draw(st.integers(1, min(shape[axis], 20)))
    check(top_k_model(x, k, axis=axis, largest=largest), {"x": x}, top_k(x, k, axis, largest))


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_ranks_nan_as_infinity(largest):
    x = np.array([1, np.nan, -np.inf, np.inf, np.nan, 3], np.float32)
    check(top_k_model(x, 5, largest=largest), {"x": x}, top_k(x, 5, 0, largest))


def test_top_k_of_a_detector_stays_small():
    x = {"x": random((1, 24000))}
    converted = check(top_k_model(x["x"], 300), x)
    assert count_operators(converted).total() < 170
    assert sum(v.size for v in converted.graph.main.values if v.data is not None) < 5000


@pytest.mark.parametrize(("size", "k", "dtype"), [(13, 13, "float32"), (70, 9, "int32")])
def test_the_sorting_network_agrees(monkeypatch, size, k, dtype):
    monkeypatch.setattr(ordering, "MOST_PAIRS", 1)
    x = with_ties((3, size), dtype)
    converted = check(top_k_model(x, k), {"x": x}, top_k(x, k, 1, True))
    assert "SCATTER" not in count_operators(converted)


def test_constants_rank_with_all_64_bits():
    x = np.array([2**60, 2**60 + 1, -(2**63), 2**60 + 1])
    model = single("TopK", {}, {"x": x, "k": np.array([3])}, outputs="yi")
    assert tosa_tools.convert(model, outputs=["i"]).run({})["i"].tolist() == [1, 3, 0]
    check(single("ArgMin", {}, {"x": x}), {}, np.array([2]))


def test_top_k_needs_a_constant_k_that_fits():
    inputs = {"x": random((4,)), "k": np.array([2])}
    assert "constants={'k': VALUE}" in str(refusal(single("TopK", inputs, outputs="yi")))
    assert "K is 5" in str(refusal(top_k_model(inputs["x"], 5)))


@given(SHAPES, st.sampled_from(["float32", "float16", "int32", "int64"]), st.data())
def test_cumulative_sums_and_products(shape, dtype, data):
    op_type, exact, neutral = data.draw(
        st.sampled_from([("CumSum", np.cumsum, 0), ("CumProd", np.cumprod, 1)])
    )
    exclusive, reverse, known = (data.draw(st.booleans()) for _ in range(3))
    x, axis = (2 * random(shape)).astype(dtype), data.draw(st.integers(0, len(shape) - 1))
    way = slice(None, None, -1 if reverse else 1)
    totals = exact(np.insert(np.moveaxis(x, axis, 0)[way].astype(float), 0, neutral, 0), 0)
    expected = np.moveaxis((totals[:-1] if exclusive else totals[1:])[way], 0, axis).astype(dtype)
    inputs, constants = ({}, {"x": x}) if known else ({"x": x}, {})
    constants["axis"] = np.array(axis - len(shape))
    model = single(op_type, inputs, constants, opset=26, exclusive=exclusive, reverse=reverse)
    check(model, inputs, expected)


def test_a_sum_is_untouched_by_a_later_infinity():
    x = random((1000,))
    x[700] = np.inf
    converted = check(single("CumSum", {"x": x}, {"axis": np.array(0)}), {"x": x}, atol=1e-4)
    assert count_operators(converted)["ADD"] == 10
