import itertools
import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.models import check, count_operators, make_model, node, random, refusal, single


def placement(size, kernel, stride, dilation, before, after, auto_pad, ceil_mode):
    """(window count, pad before, pad after), read straight from ONNX's formulas."""
    span = (kernel - 1) * dilation + 1
    if auto_pad.startswith("SAME"):
        count = math.ceil(size / stride)
        total = max(0, (count - 1) * stride + span - size)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return count, before, total - before
    if not ceil_mode or auto_pad == "VALID":
        return (size + before + after - span) // stride + 1, before, after
    count = math.ceil((size + before + after - span) / stride) + 1
    return count - ((count - 1) * stride >= size + before), before, after


def placements(shape, about):
    rank, auto_pad = len(shape) - 2, about.get("auto_pad", "NOTSET")
    pads = about.get("pads", [0] * 2 * rank)
    axes = shape[2:], about["kernel_shape"], about["strides"], about["dilations"]
    rows = zip(*axes, pads[:rank], pads[rank:], strict=True)
    return [placement(*row, auto_pad, about["ceil_mode"]) for row in rows]


def pool_by_definition(op_type, x, about):
    placed, sizes = placements(x.shape, about), x.shape[2:]
    y = np.zeros((*x.shape[:2], *(count for count, _, _ in placed)))
    indices = np.full(y.shape, -1)
    for position in np.ndindex(y.shape):
        taps = [
            range(at * stride - before, at * stride - before + kernel * gap, gap)
            for at, stride, kernel, gap, (_, before, _) in zip(
                position[2:],
                about["strides"],
                about["kernel_shape"],
                about["dilations"],
                placed,
                strict=True,
            )
        ]
        real = [[i for i in axis if 0 <= i < n] for axis, n in zip(taps, sizes, strict=True)]
        places = list(itertools.product(*real))
        values = np.array([x[position[:2] + place] for place in places], float)
        if op_type == "LpPool":
            y[position] = (np.abs(values) ** about["p"]).sum() ** (1 / about["p"])
        elif op_type == "AveragePool":
            padded = zip(taps, sizes, placed, strict=True)
            with_pads = math.prod(sum(i < n + p[2] for i in axis) for axis, n, p in padded)
            y[position] = values.sum() / max(
                1, with_pads if about["count_include_pad"] else len(values)
            )
        elif places:
            y[position] = values.max()
            within = np.ravel_multi_index(
                places[values.argmax()], sizes, order="CF"[about["storage_order"]]
            )
            indices[position] = (position[0] * x.shape[1] + position[1]) * math.prod(sizes) + within
        else:
            y[position] = (np.finfo if x.dtype.kind == "f" else np.iinfo)(x.dtype).min
    return {"y": y.astype(x.dtype), "indices": indices}


@st.composite
def pools(draw, tame):
    """Draw a pool. With `tame`, avoid the cases that onnxruntime refuses or gets wrong."""
    op_type = draw(st.sampled_from(["AveragePool", "MaxPool", "LpPool"]))
    rank = draw(st.integers(1, 3))

    def listed(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    shape = (draw(st.integers(1, 2)), draw(st.integers(1, 2)), *listed(3, 11 - 2 * rank))
    about = {
        "kernel_shape": listed(1, 3),
        "strides": listed(1, 4),
        "ceil_mode": draw(st.integers(0, 1)),
    }
    about["dilations"] = listed(1, draw(st.sampled_from([1, 3])))
    auto_pad = draw(st.sampled_from([None] * 3 + ["VALID", "SAME_UPPER", "SAME_LOWER"]))
    if auto_pad:
        about["auto_pad"] = auto_pad
        if tame:
            strides = [*map(min, about["strides"], about["kernel_shape"])]
            about |= {"ceil_mode": 0, "dilations": [1] * rank, "strides": strides}
    else:
        about["pads"] = [
            draw(st.integers(0, k - 1 if tame else k + 1)) for k in about["kernel_shape"] * 2
        ]
    assume(all(count > 0 for count, _, _ in placements(shape, about)))
    dtypes, outputs = ["float32", "float16"], ["y"]
    if op_type == "MaxPool":
        about["storage_order"] = draw(st.integers(0, 1))
        dtypes, outputs = [*dtypes, "int8", "uint8"], outputs + ["indices"] * draw(st.booleans())
    elif op_type == "LpPool":
        about["p"] = draw(st.integers(1, 4))
    else:
        about["count_include_pad"] = draw(st.integers(0, 1))
    x = random(shape, draw(st.sampled_from(dtypes)))
    if len(outputs) == 2:
        x = x // (1 if x.dtype.kind == "f" else 64) + x.dtype.type(1)  # Ties decide the indices.
    return op_type, x, about, outputs


@given(pools(tame=True))
def test_agrees_with_onnxruntime(pool):
    op_type, x, about, outputs = pool
    assume((pool_by_definition("MaxPool", x, about | {"storage_order": 0})["indices"] >= 0).all())
    check(single(op_type, {"x": x}, outputs=outputs, opset=19, **about), {"x": x})


@given(pools(tame=False))
def test_agrees_with_the_definition_where_onnxruntime_cannot_judge(pool):
    op_type, x, about, outputs = pool
    expected = pool_by_definition(op_type, x, about)
    model = single(op_type, {"x": x}, outputs=outputs, **about)
    check(model, {"x": x}, {name: expected[name] for name in outputs})


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@pytest.mark.parametrize(
    "shape", [(2, 3, 5), (1, 3, 4, 5), (2, 2, 3, 4, 5), (1, 2, 9000), (1, 2, 1, 1)]
)
def test_global_pools(op_type, shape):
    x = random(shape)
    check(single(op_type, {"x": x}, opset=17), {"x": x})


def test_ceil_mode_counts_declared_pads_but_not_the_overhang():
    x = np.full((1, 1, 4), 6, np.float32)
    about = {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    model = single("AveragePool", {"x": x}, count_include_pad=1, **about)
    check(model, {"x": x}, np.array([[[4, 6, 3]]], np.float32))


def test_padding_never_wins_the_index_of_the_lowest_value():
    x = np.zeros((1, 1, 3), np.uint8)
    model = single("MaxPool", {"x": x}, outputs=["y", "indices"], kernel_shape=[3], pads=[1, 1])
    check(model, {"x": x}, {"y": x, "indices": np.array([[[0, 0, 1]]])})


@pytest.mark.parametrize("opset", [7, 8, 10, 11, 12, 19])
def test_a_plain_pool_is_one_operator_in_every_opset(opset):
    x = random((1, 3, 8, 8))
    for op_type, kind in (("MaxPool", "MAX_POOL2D"), ("AveragePool", "AVG_POOL2D")):
        model = single(
            op_type, {"x": x}, opset=opset, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
        )
        counts = count_operators(check(model, {"x": x}))
        assert counts[kind] == 1 and set(counts) <= {kind, "TRANSPOSE", "CONST"}


@pytest.mark.parametrize("border", ["constant", "edge", None])
def test_uint8_dilation_is_exact(border):
    x = random((1, 1, 9, 11), np.uint8)
    nodes = [node("MaxPool", ["wide" if border else "x"], ["y"], kernel_shape=[3, 3])]
    if border:
        nodes.insert(0, node("Pad", ["x", "pads"], ["wide"], mode=border))
    converted = check(make_model(nodes, {"x": x}, constants={"pads": [0, 0, 1, 1] * 2}), {"x": x})
    first, last = (op.attributes for op in converted.graph.operators() if op.kind == "RESCALE")
    assert first["input_unsigned"] and last["output_unsigned"]


def test_flattening_by_a_computed_shape_keeps_channels_first_order():
    x = random((2, 3, 4, 4))
    nodes = [
        node("MaxPool", ["x"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Shape", ["pooled"], ["shape"]),
        node("Gather", ["shape", "first"], ["batch"]),
        node("Concat", ["batch", "rest"], ["flat"], axis=0),
        node("Reshape", ["pooled", "flat"], ["y"]),
    ]
    check(make_model(nodes, {"x": x}, constants={"first": [0], "rest": [-1]}), {"x": x})


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    ("sizes", "attributes"),
    [
        ((24000,), {"kernel_shape": [9000], "strides": [5000]}),
        ((20000,), {"kernel_shape": [9000], "strides": [9000], "pads": [90, 9], "ceil_mode": 1}),
        ((20000,), {"kernel_shape": [8200], "strides": [1000], "dilations": [2]}),
        ((3, 20000), {"kernel_shape": [2, 2], "strides": [1, 9000]}),
    ],
)
def test_kernels_and_strides_beyond_the_level(op_type, sizes, attributes):
    inputs = {"x": random((1, 2, *sizes))}
    check(single(op_type, inputs, **attributes), inputs)


def test_pads_may_repeat_what_auto_pad_gives():
    inputs, window = {"x": random((1, 2, 5))}, {"kernel_shape": [4], "auto_pad": "SAME_UPPER"}
    check(single("MaxPool", inputs, pads=[1, 2], **window), inputs)
    assert "contradict" in str(refusal(single("MaxPool", inputs, pads=[2, 1], **window)))


def test_a_missing_attribute_is_named():
    error = refusal(single("MaxPool", {"x": random((1, 2, 5))}))
    assert "attribute kernel_shape is missing" in str(error)
