from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.models import check, count_operators, random, refusal, run_onnxruntime, single
from tosa_tools.frontend.tensors import updates as writing

SHAPES = st.lists(st.integers(1, 4), min_size=1, max_size=4).map(tuple)
DTYPES = st.sampled_from(["float32", "float16", "bool", "int8", "uint8", "int16", "int32", "int64"])
REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def indices_into(sizes, shape, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    return np.asarray(rng.integers(np.negative(sizes), sizes, shape))


def check_some_constant(data, op_type, operands, expected=None, **attributes):
    known = data.draw(st.sampled_from(["", "", "i", "i", "x", "xiu"]))
    known += "i" * (not operands["i"].size)  # No input of a TOSA graph can be empty.
    inputs = {name: x for name, x in operands.items() if name not in known}
    constants = {name: x for name, x in operands.items() if name in known}
    model = single(op_type, inputs, constants, order=list(operands), **attributes)
    check(model, inputs, expected)


def small(shape, dtype, seed):
    """Numbers whose products cannot overflow 32 bits."""
    return np.asarray(np.clip(random(shape, seed=seed) * 1.5, -2, 2)).astype("int8").astype(dtype)


def scattered(x, places, updates, reduction):
    """Apply the updates one after another, as ONNX's pseudocode does."""
    result = x.astype(float if reduction == "mean" else x.dtype)
    counts = np.ones(x.shape)
    for place, update in zip(places, updates, strict=True):
        combine = REDUCTIONS.get(reduction, np.add)
        result[place] = update if reduction == "none" else combine(result[place], update)
        counts[place] += 1
    if reduction == "mean":
        result = result / counts if x.dtype.kind == "f" else result // counts
    return result.astype(x.dtype)


def draw_reduction(data, dtype):
    return data.draw(st.sampled_from(["none", "none", *REDUCTIONS] + ["mean"] * (dtype != "bool")))


def through_sorting(data):
    """Return a patch that may send small tensors down the sorting path that large ones take."""
    most = data.draw(st.sampled_from([0, 1 << 20]))
    return patch.multiple(writing, MOST_PAIRS=most, _MOST_DENSE=most)


def element_indices(shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    sizes = [data.draw(st.sampled_from([size, size, max(size - 1, 1)])) for size in shape]
    sizes[axis] = data.draw(st.integers(1, 6))
    return axis, indices_into(shape[axis], sizes, data)


@given(SHAPES, DTYPES, st.data())
def test_gather_elements(shape, dtype, data):
    axis, indices = element_indices(shape, data)
    operands = {"x": random(shape, dtype), "i": indices}
    check_some_constant(data, "GatherElements", operands, axis=axis)


@given(SHAPES, DTYPES, st.lists(st.integers(1, 3), max_size=2), st.data())
def test_gather_nd(shape, dtype, counts, data):
    batch = data.draw(st.integers(0, len(shape) - 1))
    depth = data.draw(st.integers(1, len(shape) - batch))
    indices = indices_into(shape[batch : batch + depth], (*shape[:batch], *counts, depth), data)
    check_some_constant(
        data, "GatherND", {"x": random(shape, dtype), "i": indices}, batch_dims=batch
    )


@settings(max_examples=2 * settings.default.max_examples)
@given(SHAPES, DTYPES, st.data())
def test_scatter_elements_with_repeated_indices(shape, dtype, data):
    (axis, indices), reduction = element_indices(shape, data), draw_reduction(data, dtype)
    x, updates = small(shape, dtype, 1), small(indices.shape, dtype, 2)
    places = np.indices(indices.shape)
    places[axis] = indices
    places = map(tuple, places.reshape(len(shape), -1).T)
    expected = scattered(x, places, updates.ravel(), reduction)
    operands = {"x": x, "i": indices, "u": updates}
    with through_sorting(data):
        check_some_constant(
            data, "ScatterElements", operands, expected, axis=axis, reduction=reduction
        )


@settings(max_examples=2 * settings.default.max_examples)
@given(SHAPES, DTYPES, st.lists(st.integers(1, 3), max_size=2), st.data())
def test_scatter_nd_with_repeated_indices(shape, dtype, counts, data):
    depth, reduction = data.draw(st.integers(0, len(shape))), draw_reduction(data, dtype)
    indices = indices_into(np.array(shape[:depth], int), (*counts, depth), data)
    x, updates = small(shape, dtype, 1), small((*counts, *shape[depth:]), dtype, 2)
    tuples = list(np.ndindex(*counts))
    places, rows = [tuple(indices[i]) for i in tuples], [updates[i] for i in tuples]
    operands, expected = {"x": x, "i": indices, "u": updates}, scattered(x, places, rows, reduction)
    with through_sorting(data):
        check_some_constant(data, "ScatterND", operands, expected, reduction=reduction)


@given(st.lists(st.integers(1, 8), min_size=1, max_size=4), st.data())
def test_assigning_to_a_slice_needs_no_scatter(shape, data):
    ranges = [
        range(data.draw(st.integers(0, size - 1)), size, data.draw(st.integers(1, 3)))[:3]
        for size in shape[: data.draw(st.integers(1, len(shape)))]
    ]
    indices = np.stack(np.meshgrid(*ranges, indexing="ij"), -1)
    inputs = {"x": random(shape), "u": random((*map(len, ranges), *shape[len(ranges) :]), seed=1)}
    converted = check(single("ScatterND", inputs, {"i": indices}, order="xiu"), inputs)
    assert not count_operators(converted).keys() & {"SCATTER", "GATHER", "SELECT"}


def test_the_old_scatter_and_empty_updates():
    inputs = {"x": random((2, 3)), "i": np.array([[2], [0]]), "u": random((2, 1))}
    check(single("Scatter", inputs, opset=9, axis=1), inputs)
    nothing = {"i": np.zeros((0, 1), np.int64), "u": np.zeros((0, 3), np.float32)}
    check(single("ScatterND", {"x": inputs["x"]}, nothing), inputs, inputs["x"])


@pytest.mark.parametrize("op_type", ["GatherND", "GatherElements"])
def test_a_constant_index_out_of_range_is_refused(op_type):
    model = single(op_type, {"x": random((2, 2))}, {"i": np.array([[0, 2]])})
    assert "outside an axis" in str(refusal(model))


@given(st.sampled_from([1, 2, -1]), st.booleans(), st.booleans(), st.data())
def test_tensor_scatter(axis, circular, known, data):
    cache, length = random((2, 4, 4, 4)), data.draw(st.integers(1, 4))
    update = random(cache.shape, seed=1).take(range(length), axis)
    starts = np.array([data.draw(st.integers(0, 9 if circular else 4 - length)) for _ in "ab"])
    expected = cache.copy()
    for row, start in enumerate(starts):
        places = (start + np.arange(length)) % 4
        np.moveaxis(expected, axis, 1)[row, places] = np.moveaxis(update, axis, 1)[row]
    inputs = {"x": cache, "u": update} | ({} if known else {"i": starts})
    mode, constants = "circular" if circular else "linear", {"i": starts} if known else {}
    check(
        single("TensorScatter", inputs, constants, opset=24, axis=axis, mode=mode), inputs, expected
    )


@pytest.mark.parametrize(
    ("side", "kernel", "stride"), [(7, 3, 2), (6, 2, 2), (5, 2, 2), (80, 2, 2)]
)
def test_max_unpool_undoes_max_pool(side, kernel, stride):
    image, window = (
        random((1, 3, side, side)),
        {"kernel_shape": [kernel] * 2, "strides": [stride] * 2},
    )
    pooled = run_onnxruntime(single("MaxPool", {"x": image}, outputs="YI", **window), {"x": image})
    constants = {"shape": np.array(image.shape)} if side == 5 else {}
    check(single("MaxUnpool", pooled, constants, **window), pooled)


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_compress(axis):
    x, keep = {"x": random((4, 5))}, {"keep": np.array([True, False, True, True])}
    check(single("Compress", x, keep, axis=axis), x)
    assert "constants={'keep': VALUE}" in str(refusal(single("Compress", x | keep, axis=axis)))
