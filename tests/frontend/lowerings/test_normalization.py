import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

import tosa_tools
from tests.support.models import check, count_operators, random, refusal, single

shapes = st.lists(st.integers(1, 5), min_size=3, max_size=5).map(tuple)
floats = st.sampled_from(["float32", "float16"])


def parameters(names, shape, dtype="float32"):
    return {name: abs(random(shape, dtype, i)) + 0.5 for i, name in enumerate(names.split())}


@given(
    st.data(),
    shapes,
    floats,
    st.sampled_from(["Softmax", "LogSoftmax"]),
    st.sampled_from([9, 11, 13]),
)
def test_softmax(data, shape, dtype, op_type, opset):
    inputs = {"x": random(shape, dtype) * 40}
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    check(single(op_type, inputs, opset=opset, axis=axis), inputs)


@given(shapes, floats, st.integers(2, 5), st.booleans())
def test_batch_normalization(shape, dtype, rank, run_time):
    inputs, constants = {"x": random(shape[:rank], dtype)}, parameters("s b m v", shape[1:2], dtype)
    if run_time:
        inputs, constants = inputs | constants, {}
    check(
        single("BatchNormalization", inputs, constants, epsilon=0.01),
        inputs,
        atol=1e-5 if dtype == "float32" else 1e-2,
    )


@pytest.mark.parametrize(("spatial", "shape"), [(1, (3,)), (0, (3, 4, 5))])
def test_constant_statistics_leave_a_product_and_a_sum(spatial, shape):
    inputs = {"x": random((2, 3, 4, 5))}
    model = single(
        "BatchNormalization", inputs, parameters("s b m v", shape), opset=7, spatial=spatial
    )
    counts = count_operators(check(model, inputs))
    assert {kind: n for kind, n in counts.items() if kind != "CONST"} == {"MUL": 1, "ADD": 1}


def test_training_mode_is_refused():
    inputs, constants = {"x": random((2, 3))}, parameters("s b m v", (3,))
    model = single(
        "BatchNormalization", inputs, constants, outputs=["y", "p", "q"], training_mode=1
    )
    assert "training" in str(refusal(model))


@given(shapes, floats)
def test_instance_normalization(shape, dtype):
    inputs = {"x": random(shape, dtype)}
    check(
        single("InstanceNormalization", inputs, parameters("s b", shape[1:2], dtype), epsilon=0.01),
        inputs,
    )


@given(shapes, st.integers(1, 3), st.sampled_from([18, 21]))
def test_group_normalization(shape, groups, opset):
    x = random((shape[0], shape[1] * groups, *shape[2:]))
    constants = parameters("s b", (groups if opset == 18 else x.shape[1],))
    model = single(
        "GroupNormalization", {"x": x}, constants, opset=opset, num_groups=groups, epsilon=0.1
    )
    check(model, {"x": x})


@given(st.data(), shapes, floats)
def test_layer_and_rms_normalization(data, shape, dtype):
    inputs, axis = {"x": random(shape, dtype)}, data.draw(st.integers(-len(shape), len(shape) - 1))
    about = {"axis": axis, "epsilon": 0.01}
    constants = parameters(data.draw(st.sampled_from(["s", "s b"])), shape[axis:], dtype)
    check(single("LayerNormalization", inputs, constants, outputs=["y", "m", "i"], **about), inputs)
    op_type = data.draw(st.sampled_from(["RMSNormalization", "SimplifiedLayerNormalization"]))
    check(single(op_type, inputs, {"s": constants["s"]}, opset=23, **about), inputs)


def test_a_large_mean_does_not_cancel_the_variance():
    x = np.float32([[10_000, 10_002]])
    check(
        single("LayerNormalization", {"x": x}, {"s": np.float32([1, 1])}),
        {"x": x},
        np.float32([[-1, 1]]),
    )


@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization_keeps_zeros(p):
    inputs = {"x": random((3, 4, 2)) * np.float32([1, 0])}
    check(single("LpNormalization", inputs, axis=1, p=p), inputs)


@pytest.mark.parametrize("about", [{}, {"axes": [1, 3]}])
def test_mean_variance_normalization(about):
    inputs = {"x": random((2, 3, 4, 5))}
    check(single("MeanVarianceNormalization", inputs, **about), inputs)


@given(shapes, st.integers(1, 7), st.sampled_from([0.75, 0.5, 0.6, 1.0]))
def test_lrn(shape, size, beta):
    x = random(shape) * 3
    # By the formula, as onnxruntime takes only odd sizes.
    sums = [
        (x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] ** 2).sum(1) for c in range(shape[1])
    ]
    expected = x / (2 + 0.3 / size * np.stack(sums, 1)) ** beta
    check(single("LRN", {"x": x}, size=size, alpha=0.3, beta=beta, bias=2.0), {"x": x}, expected)


@pytest.mark.parametrize("stash_type", [TensorProto.FLOAT, TensorProto.DOUBLE])
@pytest.mark.parametrize(
    ("op_type", "operands", "about"),
    [
        ("LayerNormalization", "s", {}),
        ("RMSNormalization", "s", {}),
        ("GroupNormalization", "sb", {"num_groups": 2}),
    ],
)
def test_a_stash_type_other_than_float_gives_a_warning(op_type, operands, about, stash_type):
    inputs, constants = {"x": random((1, 4, 4))}, dict.fromkeys(operands, random((4,)))
    model = single(op_type, inputs, constants, opset=23, stash_type=stash_type, **about)
    warnings = tosa_tools.convert(model).warnings
    assert ("stash_type" in str(warnings)) == (stash_type != TensorProto.FLOAT)
