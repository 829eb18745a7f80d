import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import tosa_tools
from tests.support.models import check, make_model, node, random, refusal, single


def open_model(*shapes):
    model = single("Sum", {f"x{i}": random((1,)) for i in range(len(shapes))})
    for about, shape in zip(model.graph.input, shapes, strict=True):
        about.CopyFrom(helper.make_tensor_value_info(about.name, TensorProto.FLOAT, shape))
    return model


def test_an_unpinned_dimension_is_named_with_its_flag():
    text = str(refusal(open_model(["batch", 3], [None, 3], None)))
    assert "'batch'" in text and "dims={'batch': SIZE}" in text
    assert "axis 0" in text and "shapes={'x1': [SIZE, 3]}" in text
    assert "'x2' has no declared shape" in text


@pytest.mark.parametrize("pins", [{"dims": {"batch": 5}}, {"shapes": {"x0": [5, 3]}}])
def test_a_named_dimension_is_pinned_everywhere(pins):
    converted = tosa_tools.convert(open_model(["batch", 3], ["batch", 1]), **pins)
    assert [list(port.shape) for port in converted.inputs] == [[5, 3], [5, 1]]


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"shapes": {"xo": [1, 3]}}, "no input is named 'xo'"),
        ({"dims": {"bacth": 1}}, "did you mean 'batch'"),
        ({"shapes": {"x0": [1, 4]}}, r"wants \[batch, 3\]"),
        ({"shapes": {"x0": [0, 3]}}, "at least 1"),
        ({"shapes": {"x0": [1, 3]}, "dims": {"batch": 2}}, "contradicts"),
        ({"constants": {"x0": [1, 2]}}, r"wants \[batch, 3\]"),
        ({"constants": {"x0": "many"}}, "not a value of its type"),
        ({"dims": {"batch": 1}, "outputs": ["why"]}, "no tensor is named"),
        ({"rnn": "lop"}, "did you mean 'loop'"),
    ],
)
def test_wrong_pins_are_usage_errors(pins, message):
    with pytest.raises(tosa_tools.UsageError, match=message):
        tosa_tools.convert(open_model(["batch", 3]), **pins)


@pytest.mark.parametrize("value", [1.5, 300, -1])
def test_a_constant_must_fit_its_input_exactly(value):
    model = single("Add", {"x": np.zeros(1, np.uint8), "k": np.zeros(1, np.uint8)})
    with pytest.raises(tosa_tools.UsageError, match="uint8"):
        tosa_tools.convert(model, constants={"k": value})


def test_the_interface_keeps_names_order_and_unused_inputs():
    inputs = {"unused": random((2,)), "a, b/ü:0": random(()), "fixed": np.array(2, np.float32)}
    nodes = [
        node("Mul", ["a, b/ü:0", "fixed"], ["product"]),
        node("Identity", ["product"], ["copy"]),
        node("Identity", ["a, b/ü:0"], ["through"]),
        node("Neg", ["fixed"], ["known"]),
    ]
    model = make_model(nodes, inputs, ["through", "known", "product", "copy"])
    converted = check(model, inputs, constants={"fixed": 2})
    assert [port.name for port in converted.inputs] == ["unused", "a, b/ü:0"]


def test_empty_intermediates_vanish():
    inputs = {"x": random((2, 3))}
    nodes = [
        node("Slice", ["x", "two", "two"], ["none"]),
        node("Relu", ["none"], ["still_none"]),
        node("Concat", ["still_none", "x"], ["y"], axis=0),
    ]
    check(make_model(nodes, inputs, constants={"two": [2]}), inputs)


def test_a_model_can_be_cut_at_a_tensor():
    inputs = {"x": random((3,))}
    nodes = [node("Abs", ["x"], ["size"]), node("Mystery", ["size"], ["y"], domain="acme")]
    converted = tosa_tools.convert(make_model(nodes, inputs), outputs=["size"])
    np.testing.assert_array_equal(converted.run(inputs)["size"], np.abs(inputs["x"]))


def test_the_same_model_gives_the_same_bytes(pytestconfig):
    path = pytestconfig.rootpath / "samples" / "keyword_spotter.onnx"
    assert tosa_tools.convert(path).to_bytes() == tosa_tools.convert(path).to_bytes()


def test_an_infinite_constant_does_not_become_nan_in_a_type_that_has_none():
    model = single("Cast", {"x": np.zeros(1, ml_dtypes.float8_e4m3fn)}, to=1)
    with pytest.raises(tosa_tools.UsageError, match="not a value of its type"):
        tosa_tools.convert(model, constants={"x": np.inf})
