"""Compares the operators that onnxruntime's quantisers write against onnxruntime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from tests.support.models import (
    check,
    count_operators,
    make_model,
    node,
    random,
    refusal,
    run_onnxruntime,
    single,
)

MICROSOFT = "com.microsoft"
BYTES = pytest.mark.parametrize("dtype", [np.int8, np.uint8])
AT_RUN_TIME = pytest.mark.parametrize("at_run_time", [False, True])


def check_node(op_type, operands, inputs, *, domain="", outputs=("y",), atol=None, **attributes):
    """`inputs` names the operands that are given at run time. None leaves an operand out."""
    given = {name: np.asarray(x) for name, x in operands.items() if x is not None}
    feeds = {name: given.pop(name) for name in inputs}
    names = ["" if x is None else name for name, x in operands.items()]
    tested = node(op_type, names, outputs, domain=domain, **attributes)
    return check(make_model([tested], feeds, outputs, given), feeds, atol=atol)


def scales(*shape, size=0.02):
    return np.asarray(size * (1 + np.abs(random(shape))), np.float32)


def quant_params(name, dtype, scale=0.02, point=3):
    """Return a scale, and a zero point near the middle of the type."""
    middle = 128 if dtype == np.uint8 else 0
    return {f"{name}_scale": np.float32(scale), f"{name}_zero": dtype(middle + point)}


def coded(name, shape, dtype, scale=0.02, point=3):
    return {name: random(shape, dtype, seed=ord(name)), **quant_params(name, dtype, scale, point)}


def narrow(shape, dtype):
    """Weights of 7 bits. With more, onnxruntime's uint8 by int8 products saturate on AVX2."""
    return random(shape, dtype) // dtype(2 if dtype == np.int8 else 1)


def bias(size):
    return random((size,), np.int8).astype(np.int32) * 50


@AT_RUN_TIME
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((), {}), ((5,), {}), ((2,), {"axis": -2}), ((2, 3), {"axis": 1, "block_size": 2})],
)
def test_quantize_and_dequantize(dtype, shape, attributes, at_run_time):
    parameters = {"scale": scales(*shape), "zero": random(shape, dtype)}
    inputs = ["x", *(parameters if at_run_time else ())]
    check_node("QuantizeLinear", {"x": 3 * random((2, 5)), **parameters}, inputs, **attributes)
    check_node("DequantizeLinear", {"x": random((2, 5), dtype), **parameters}, inputs, **attributes)


@AT_RUN_TIME
@BYTES
def test_quantize_rounds_ties_to_even_and_saturates(dtype, at_run_time):
    x = np.float32([-1e12, -200, -1.25, -0.75, -0.25, 0.25, 0.75, 1.25, 200, 1e12])
    operands = {"x": x, **quant_params("y", dtype, 0.5)}
    check_node("QuantizeLinear", operands, operands if at_run_time else ["x"])


def test_an_infinite_scale_is_refused():
    model = single("QuantizeLinear", {"x": random((2,))}, quant_params("y", np.int8, np.inf))
    assert "a scale is not finite" in str(refusal(model))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_blocked_four_bit_weights_fold(dtype):
    weights = {"w": random((8, 3), np.int8).astype(dtype), "scale": scales(2, 3)}
    weights["zero"] = random((2, 3), np.int8).astype(dtype)
    nodes = [
        node("DequantizeLinear", list(weights), ["real"], axis=0, block_size=4),
        node("MatMul", ["x", "real"], ["y"]),
    ]
    inputs = {"x": random((2, 8))}
    assert "CAST" not in count_operators(check(make_model(nodes, inputs, ["y"], weights), inputs))


@pytest.mark.parametrize(
    "x", [random((4, 9)), abs(random((7,))), -abs(random((7,))), np.zeros(3, np.float32)]
)
def test_dynamic_quantize(x):
    check_node("DynamicQuantizeLinear", {"x": x}, ["x"], outputs=("y", "scale", "zero"))


@AT_RUN_TIME
@pytest.mark.parametrize("types", [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])
@pytest.mark.parametrize(
    ("a", "b", "a_zero", "b_zero"),
    [
        ((3, 4), (4, 5), (), ()),
        ((2, 3, 4), (4, 5), (), (5,)),
        ((3, 4), (4, 5), (3,), (5,)),
        ((2, 3, 4), (2, 4, 5), (2, 3, 1), (2, 1, 5)),
        ((4,), (4, 5), (), (5,)),
        ((3, 4), (4,), (3,), ()),
    ],
)
def test_matmul_integer(a, b, a_zero, b_zero, types, at_run_time):
    """Compare with the formula, since onnxruntime takes no per-row zero point."""
    inputs = {"a": random(a, types[0])}
    rest = {"b": random(b, types[1]), "p": random(a_zero, types[0]), "q": random(b_zero, types[1])}
    a, b, p, q = (x.astype(np.int32) for x in (inputs | rest).values())
    expected = (a - (p[:, None] if p.ndim == 1 else p)) @ (b - q)
    inputs, rest = (inputs | rest, {}) if at_run_time else (inputs, rest)
    check(single("MatMulInteger", inputs, rest), inputs, expected)


CONVOLUTIONS = pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((1, 3, 6, 7), (4, 3, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 3]}),
        ((2, 4, 5, 5), (6, 2, 2, 2), {"group": 2, "dilations": [2, 1], "pads": [1] * 4}),
        ((1, 3, 5, 5), (6, 1, 3, 3), {"group": 3, "auto_pad": "SAME_UPPER"}),
        ((1, 2, 9), (3, 2, 3), {"pads": [2, 0]}),
    ],
)


@AT_RUN_TIME
@CONVOLUTIONS
@pytest.mark.parametrize("by_channel", [False, True])
def test_conv_integer(x, w, attributes, by_channel, at_run_time):
    inputs = {"x": random(x, np.uint8)}
    rest = {"w": random(w, np.uint8), "p": np.array(77, np.uint8)}
    rest["q"] = random(w[:1] if by_channel else (), np.uint8)
    # onnxruntime takes no zero point for each channel, but small sums are exact in floats.
    real = {"x": inputs["x"] - np.float32(77)}
    real["w"] = rest["w"].astype(np.float32) - rest["q"].reshape(-1, *[1] * len(w[1:]))
    expected = run_onnxruntime(single("Conv", real, **attributes), real)["y"].astype(np.int32)
    inputs, rest = (inputs | rest, {}) if at_run_time else (inputs, rest)
    check(single("ConvInteger", inputs, rest, **attributes), inputs, expected)


@BYTES
@CONVOLUTIONS
@pytest.mark.parametrize("by_channel", [False, True])
def test_qlinear_conv(x, w, attributes, by_channel, dtype):
    operands = (
        coded("x", x, dtype) | coded("w", w, dtype, point=0) | quant_params("y", dtype, 0.2, -9)
    )
    operands["w_scale"] = scales(*w[:by_channel])
    check_node("QLinearConv", operands | {"b": bias(w[0])}, ["x"], atol=1, **attributes)


@BYTES
@pytest.mark.parametrize("inputs", [["a"], ["a", "b"]])
@pytest.mark.parametrize(
    ("op_type", "b", "domain"),
    [
        ("QLinearMatMul", (4, 5), ""),
        ("QLinearAdd", (4,), MICROSOFT),
        ("QLinearMul", (3, 1), MICROSOFT),
    ],
)
def test_qlinear_binary(op_type, b, domain, inputs, dtype):
    operands = coded("a", (2, 3, 4), dtype) | coded("b", b, dtype, 0.013, -20)
    check_node(op_type, operands | quant_params("y", dtype, 0.04), inputs, domain=domain, atol=1)


@BYTES
@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("is_coded", [False, True])
def test_qgemm(is_coded, transposed, dtype):
    operands = coded("a", (4, 4), dtype) | coded("b", (3, 4) if transposed else (4, 3), dtype)
    operands |= {"b_scale": scales(3), "b_zero": np.full(3, operands["b_zero"]), "c": bias(3)}
    operands |= quant_params("y", dtype, 0.05) if is_coded else {}
    settings = {"alpha": 0.5, "transA": transposed, "transB": transposed}
    check_node("QGemm", operands, ["a"], domain=MICROSOFT, atol=is_coded or 1e-5, **settings)


@BYTES
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1]}),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "pads": [1] * 4, "count_include_pad": 1}),
    ],
)
def test_qlinear_unary(op_type, attributes, dtype):
    operands = coded("x", (1, 3, 4, 5), dtype) | quant_params("y", dtype, 0.01, -30)
    check_node(op_type, operands, ["x"], domain=MICROSOFT, atol=1, **attributes)


@pytest.mark.parametrize("opset", [11, 13])
def test_qlinear_softmax(opset):
    operands = coded("x", (2, 3, 4), np.uint8) | quant_params("y", np.uint8, 1 / 256, -128)
    check_node("QLinearSoftmax", operands, ["x"], domain=MICROSOFT, atol=1, axis=1, opset=opset)


@BYTES
def test_qlinear_concat_and_where(dtype):
    a, b, y = (
        coded("a", (2, 3), dtype),
        coded("b", (2, 3), dtype, 0.03, -7),
        quant_params("y", dtype),
    )
    check_node("QLinearConcat", y | a | b, ["a", "b"], domain=MICROSOFT, atol=1, axis=1)
    operands = {"c": random((2, 3), bool)} | a | b | y
    check_node("QLinearWhere", operands, ["c", "a", "b"], domain=MICROSOFT, atol=1)


@BYTES
def test_dynamic_quantize_matmul(dtype):
    operands = {"a": random((2, 3, 4)), **coded("b", (4, 5), dtype), "bias": random((5,))}
    operands |= {"b": narrow((4, 5), dtype), "b_scale": scales(5), "b_zero": random((5,), dtype)}
    check_node("DynamicQuantizeMatMul", operands, ["a"], domain=MICROSOFT)


@BYTES
@pytest.mark.parametrize("by_channel", [False, True])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_dynamic_quantize_lstm(direction, by_channel, dtype):
    directions = 2 if direction == "bidirectional" else 1
    shape = (directions, 12) if by_channel else (directions,)
    scale, zero = (
        scales(*shape, size=0.003),
        np.full(shape, quant_params("w", dtype, point=0)["w_zero"]),
    )
    operands = {
        "x": random((4, 2, 5)),
        "w": narrow((directions, 5, 12), dtype),
        "r": narrow((directions, 3, 12), dtype),
        "b": random((directions, 24)),
        "lengths": None,
        "h": random((directions, 2, 3)),
        "c": random((directions, 2, 3), seed=1),
        "peepholes": None,
    } | {"w_scale": scale, "w_zero": zero, "r_scale": scale * 2, "r_zero": zero}
    settings = {"outputs": ("y", "y_h", "y_c"), "hidden_size": 3, "direction": direction}
    model = check_node("DynamicQuantizeLSTM", operands, "xhc", domain=MICROSOFT, **settings)
    assert {op.inputs[1].dtype for op in model.graph.operators() if op.kind == "MATMUL"} == {"INT8"}


def test_dynamically_quantized_convolutions_share_one_layout():
    nodes = []
    for x, y in ("xa", "ab", "by"):
        nodes += [
            node("DynamicQuantizeLinear", [x], [f"{x}_codes", f"{x}_scale", f"{x}_zero"]),
            node("ConvInteger", [f"{x}_codes", "w", f"{x}_zero"], [f"{x}_sums"], pads=[1] * 4),
            node("Cast", [f"{x}_sums"], [f"{x}_real"], to=TensorProto.FLOAT),
            node("Mul", [f"{x}_real", f"{x}_scale"], [y]),
        ]
    inputs, weights = {"x": random((1, 2, 4, 5))}, {"w": random((2, 2, 3, 3), np.uint8)}
    model = check(make_model(nodes, inputs, constants=weights), inputs)
    assert count_operators(model)["TRANSPOSE"] == 2


def test_a_dilated_average_is_rounded_only_once():
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "dilations": [2, 1]}
    nodes = [
        node("DequantizeLinear", ["x", "coarse", "zero"], ["real"]),
        node("AveragePool", ["real"], ["mean"], **window),
        node("QuantizeLinear", ["mean", "fine", "zero"], ["y"]),
    ]
    inputs = {"x": random((1, 8, 9, 8), np.int8) // 32}
    params = {"coarse": np.float32(0.024), "fine": np.float32(4e-5), "zero": np.int8(0)}
    check(make_model(nodes, inputs, constants=params), inputs, atol=1, target="integer")
