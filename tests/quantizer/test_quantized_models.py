"""Models that bring their own scales become integer, within one step of onnxruntime."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tosa_tools
from tests.support.models import check, count_operators, make_model, node, random, refusal
from tests.support.quantized import FEW_EXAMPLES, assert_integer_only

ACTIVATIONS = st.sampled_from(["int8", "uint8", "int16", "uint16"])


class Qdq:
    """Builds `DequantizeLinear -> nodes -> QuantizeLinear` with integer inputs and output."""

    def __init__(self, dtype, draw):
        self.dtype, self.draw = np.dtype(dtype), draw
        self.nodes, self.inputs, self.constants = [], {}, {}

    def quant_params(self, name, span):
        limits = np.iinfo(self.dtype)
        steps = limits.max - limits.min
        self.constants[f"{name}_scale"] = np.float32(span * self.draw(st.floats(0.5, 2)) / steps)
        point = limits.min + round(steps * self.draw(st.sampled_from([0, 0.3, 0.5002, 0.9])))
        self.constants[f"{name}_zero"] = np.array(point, self.dtype)
        return [f"{name}_scale", f"{name}_zero"]

    def input(self, name, shape, span=6):
        self.inputs[f"{name}_q"] = random(shape, self.dtype, len(self.inputs))
        self.nodes.append(
            node("DequantizeLinear", [f"{name}_q", *self.quant_params(name, span)], [name])
        )

    def weights(self, shape, axis):
        dtype = self.draw(st.sampled_from([np.int8, np.uint8, ml_dtypes.int4]))
        limits, rng = ml_dtypes.iinfo(dtype), np.random.default_rng(len(shape))
        each = shape[axis : axis + 1] if self.draw(st.booleans()) else ()
        lopsided = self.draw(st.booleans())
        self.constants |= {
            "w_q": rng.integers(limits.min, limits.max + 1, shape).astype(dtype),
            "w_scale": (rng.uniform(0.1, 1, each) / limits.max * np.ones(each)).astype(np.float32),
            "w_zero": np.asarray(rng.integers(limits.min, limits.max, each) * lopsided).astype(
                dtype
            ),
        }
        self.nodes.append(node("DequantizeLinear", ["w_q", "w_scale", "w_zero"], ["w"], axis=axis))

    def check(self, *nodes, span=6, **constants):
        self.nodes += [
            *nodes,
            node("QuantizeLinear", ["real", *self.quant_params("y", span)], ["y"]),
        ]
        model = make_model(self.nodes, self.inputs, constants=self.constants | constants, opset=21)
        assert_integer_only(check(model, self.inputs, atol=1, target="integer"))
        return model


@FEW_EXAMPLES
@given(ACTIVATIONS, st.data(), st.sampled_from([1, 2, 4]), st.booleans())
def test_conv(dtype, data, group, relu):
    case = Qdq(dtype, data.draw)
    case.input("x", (1, 4, 6, 5))
    case.weights((8, 4 // group, 3, 2), 0)
    conv = node("Conv", ["x", "w", "b"], ["sum"], pads=[1, 0, 1, 1], group=group)
    case.check(
        conv, node("Relu" if relu else "Identity", ["sum"], ["real"]), span=30, b=random((8,))
    )


@FEW_EXAMPLES
@given(ACTIVATIONS, st.data())
def test_dense_layer(dtype, data):
    case = Qdq(dtype, data.draw)
    case.input("x", (3, 7))
    case.weights((7, 5), 1)
    case.check(node("Gemm", ["x", "w", "b"], ["real"], alpha=0.7), span=30, b=random((5,)))


@FEW_EXAMPLES
@given(ACTIVATIONS, st.data(), st.sampled_from(["Add", "Sub", "Mul", "Max", "Min", "Concat"]))
def test_two_tensors(dtype, data, op_type):
    case = Qdq(dtype, data.draw)
    case.input("a", (2, 3, 4))
    case.input("b", (2, 1, 4), span=data.draw(st.sampled_from([0.01, 5])))
    case.check(node(op_type, ["a", "b"], ["real"], **{"axis": 1} if op_type == "Concat" else {}))


@FEW_EXAMPLES
@given(ACTIVATIONS, st.data(), st.sampled_from([0.01, 0.5, 6]), st.integers(0, 5))
def test_pools_with_unequal_scales(dtype, data, span, which):
    case = Qdq(dtype, data.draw)
    case.input("x", (1, 3, 7, 6))
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
    op_type, about = [
        ("MaxPool", window),
        ("AveragePool", window),
        ("AveragePool", window | {"count_include_pad": 1}),
        ("AveragePool", window | {"dilations": [2, 1], "ceil_mode": 1}),
        ("GlobalAveragePool", {}),
        ("GlobalMaxPool", {}),
    ][which]
    case.check(node(op_type, ["x"], ["real"], **about), span=span)


@FEW_EXAMPLES
@given(
    ACTIVATIONS, st.data(), st.sampled_from([0, 0.7, -100]), st.sampled_from(["constant", "edge"])
)
def test_pad_fills_with_the_quantized_value(dtype, data, value, mode):
    case = Qdq(dtype, data.draw)
    case.input("x", (2, 3))
    pad = node("Pad", ["x", "pads", "value"], ["real"], mode=mode)
    case.check(pad, pads=np.array([1, 0, 0, 2]), value=np.float32(value))


FUNCTIONS = [
    "Sigmoid",
    "Tanh",
    "HardSwish",
    "HardSigmoid",
    "LeakyRelu",
    "Elu",
    "Abs",
    "Neg",
    "Gelu",
]


@FEW_EXAMPLES
@given(ACTIVATIONS, st.data(), st.sampled_from(FUNCTIONS))
def test_functions_of_one_tensor(dtype, data, op_type):
    case = Qdq(dtype, data.draw)
    case.input("x", (4, 64))
    case.check(node(op_type, ["x"], ["real"]), span=8)


@FEW_EXAMPLES
@given(st.sampled_from(["int8", "uint8"]), st.data(), st.integers(0, 3))
def test_softmax_products_and_resize(dtype, data, which):
    case = Qdq(dtype, data.draw)
    case.input("x", (1, 2, 5, 5))
    tested, span = [
        (node("Softmax", ["x"], ["real"]), 1),
        (node("MatMul", ["x", "x"], ["real"]), 60),
        (node("Resize", ["x", "", "scales"], ["real"], mode="linear"), 6),
        (node("ReduceMean", ["x"], ["real"]), 6),
    ][which]
    case.check(tested, span=span, scales=np.array([1, 1, 2, 2], np.float32))


def with_float_io(*middle):
    nodes = [
        node("QuantizeLinear", ["x", "s", "z"], ["xq"], name="enter"),
        node("DequantizeLinear", ["xq", "s", "z"], ["a"]),
        *middle,
        node("QuantizeLinear", ["b", "s", "z"], ["yq"]),
        node("DequantizeLinear", ["yq", "s", "z"], ["y"]),
    ]
    inputs = {"x": random((2, 3))}
    return make_model(nodes, inputs, constants={"s": np.float32(0.05), "z": np.uint8(100)}), inputs


def test_only_an_integer_target_has_integer_inputs_and_outputs():
    model, inputs = with_float_io(node("Sigmoid", ["a"], ["b"]))
    generic = check(model, inputs, atol=0.051)
    assert generic.inputs[0].dtype == "FP32" and generic.inputs[0].scale is None
    assert count_operators(generic)["TABLE"] == 1 and not generic.float_nodes
    for port in (integer := tosa_tools.convert(model, target="integer")).inputs + integer.outputs:
        assert (port.dtype, port.scale, port.zero_point) == ("INT8", pytest.approx(0.05), -28)


def test_what_cannot_be_integer_is_listed_or_refused_by_name():
    model, inputs = with_float_io(node("ReduceProd", ["a"], ["b"], name="product"))
    generic = check(model, inputs, atol=0.051)
    assert [origin.node for origin in generic.float_nodes] == ["product"]
    assert "'product'" in generic.warnings[0]
    assert [error.node for error in refusal(model, target="integer").errors] == ["product"]


def test_dynamic_quantization_is_named_under_an_integer_target():
    inputs = {"x": random((2, 3))}
    model = make_model([node("DynamicQuantizeLinear", ["x"], ["y", "s", "z"], name="dq")], inputs)
    assert [origin.node for origin in check(model, inputs, atol=1).float_nodes] == ["dq"]
    assert "dq" in [error.node for error in refusal(model, target="integer").errors]


def test_a_float_model_needs_calibration_for_an_integer_target():
    model = make_model([node("Relu", ["x"], ["y"], name="relu")], {"x": random((2,))})
    (error,) = refusal(model, target="ethos-u55").errors
    assert error.node == "relu" and "calibration=DATA" in error.hint
