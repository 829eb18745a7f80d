import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

import tosa_tools
from tests.support.models import check, count_operators, make_model, node, random, single

X = {"x": random((2, 192))}
IDS = {"x": np.array([[5, -1, 0]])}
SHAPE = (192, 192)
PRODUCT, LOOKUP = node("MatMul", ["x", "wide"], ["y"]), node("Gather", ["wide", "x"], ["y"])


def codes(dtype, shape=SHAPE):
    return random(shape, np.uint8).astype(dtype)


def dequantized(dtype, scales, **attributes):
    constants = {"w": codes(dtype), "s": random(scales) / 64, "z": codes(dtype, scales)}
    return [node("DequantizeLinear", ["w", "s", "z"], ["wide"], **attributes)], constants


FORMS = {
    "fp16": ([node("Cast", ["w"], ["wide"], to=1)], {"w": random(SHAPE, np.float16)}),
    "int8": dequantized(np.int8, ()),
    "uint8 by column": dequantized(np.uint8, (192,)),
    "int8 by row": dequantized(np.int8, (192,), axis=0),
    "int4 in blocks": dequantized(ml_dtypes.int4, (4, 192), axis=0, block_size=50),
    "uint4 in blocks": dequantized(ml_dtypes.uint4, (192, 12), axis=1, block_size=16),
    "fp8": (
        [node("DequantizeLinear", ["w", "s"], ["wide"])],
        {"w": random(SHAPE).astype(ml_dtypes.float8_e4m3fn), "s": np.float32(0.5)},
    ),
    "bf16 in reordered halves": (
        [
            node("Cast", ["w"], ["f"], to=1),
            node("Slice", ["f", "a", "b"], ["top"]),
            node("Slice", ["f", "b", "c"], ["bottom"]),
            node("Concat", ["bottom", "top"], ["wide"], axis=0),
        ],
        {"w": random(SHAPE).astype(ml_dtypes.bfloat16), "a": [0], "b": [96], "c": [192]},
    ),
    "by hand": (
        [
            node("Cast", ["w"], ["f"], to=1),
            node("Mul", ["f", "s"], ["m"]),
            node("Transpose", ["m"], ["wide"]),
        ],
        {"w": codes(np.int8), "s": random((192,)) / 64},
    ),
}


def assert_small(model, converted):
    assert len(converted.to_bytes()) < 1.1 * model.ByteSize() + 8192


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("reader", "inputs"), [(PRODUCT, X), (LOOKUP, IDS)], ids=["matmul", "gather"]
)
def test_weights_keep_their_size(form, reader, inputs):
    nodes, constants = FORMS[form]
    model = make_model([*nodes, reader], inputs, constants=constants)
    assert_small(model, check(model, inputs, atol=1e-4))


@pytest.mark.parametrize("dtype", [ml_dtypes.int2, ml_dtypes.float4_e2m1fn, np.uint16])
def test_other_narrow_types(dtype):
    weights = (random(SHAPE) * 3).astype(np.int8).astype(dtype)
    nodes = [node("Cast", ["w"], ["wide"], to=1), LOOKUP]
    model = make_model(nodes, IDS, constants={"w": weights}, opset=25)
    assert_small(model, check(model, IDS, weights.astype(np.float32)[IDS["x"]]))


def test_only_the_rows_that_are_gathered_are_widened():
    nodes, constants = FORMS["uint4 in blocks"]
    converted = tosa_tools.convert(make_model([*nodes, LOOKUP], IDS, constants=constants))
    floats = [op.output for op in converted.graph.operators() if op.kind == "CAST"]
    assert max(value.size for value in floats) == 3 * 192


def test_weights_are_widened_where_they_are_used():
    """Exporters list every Cast first, and all the results would then be alive at once."""
    constants = {f"w{i}": random(SHAPE, np.float16, seed=i) / 16 for i in range(8)}
    nodes = [node("Cast", [name], [f"f{name}"], to=1) for name in constants]
    nodes += [node("MatMul", [f"x{i or ''}", f"fw{i}"], [f"x{i + 1}"]) for i in range(8)]
    converted = tosa_tools.convert(make_model(nodes, X, ["x8"], constants))
    kinds = [op.kind for op in converted.graph.operators() if op.kind in ("CAST", "MATMUL")]
    assert kinds == ["CAST", "MATMUL"] * 8


def test_convolutions_and_recurrent_layers():
    inputs = {"x": random((1, 64, 4, 4))}
    nodes = [node("Cast", ["w"], ["f"], to=1), node("Conv", ["x", "f"], ["y"], group=2)]
    model = make_model(nodes, inputs, constants={"w": random((64, 32, 3, 3), np.float16)})
    assert_small(model, check(model, inputs, atol=1e-4))
    inputs = {"x": random((1, 1, 96), np.float16)}
    weights = {name: random((1, 384, 96), np.float16, seed=ord(name)) / 8 for name in "wr"}
    model = single("LSTM", inputs, weights, hidden_size=96)
    assert_small(model, check(model, inputs))


def test_a_node_that_needs_a_constant_still_gets_one():
    inputs = {"x": random((4096,))}
    nodes = [
        node("Cast", ["w"], ["f"], to=1),
        node("Cast", ["f"], ["keep"], to=TensorProto.BOOL),
        node("Compress", ["x", "keep"], ["y"]),
    ]
    check(make_model(nodes, inputs, constants={"w": random((4096,), bool).astype(np.int8)}), inputs)


def test_a_quantised_model_still_becomes_integer():
    nodes, constants = FORMS["int8"]
    constants = constants | {"s": np.float32(0.01), "z": np.int8(0), "step": np.float32(0.1)}
    nodes = [
        *nodes,
        node("QuantizeLinear", ["x", "step", "z"], ["q"]),
        node("DequantizeLinear", ["q", "step", "z"], ["d"]),
        node("MatMul", ["d", "wide"], ["m"]),
        node("QuantizeLinear", ["m", "step", "z"], ["y"]),
    ]
    assert not tosa_tools.convert(make_model(nodes, X, constants=constants)).float_nodes


@pytest.mark.parametrize("head", ["Transpose", "Gemm", "copy"])
def test_a_tied_embedding_is_stored_once(head):
    table, inputs = random((512, 32)), {"x": np.array([5, 0, 7])}
    heads = {
        "Transpose": [node("Transpose", ["w"], ["t"]), node("MatMul", ["e", "t"], ["z"])],
        "Gemm": [node("Gemm", ["e", "w"], ["z"], transB=1)],
        "copy": [node("MatMul", ["e", "other"], ["z"])],
    }
    nodes = [node("Gather", ["w", "x"], ["e"]), *heads[head], node("Mul", ["z", "k"], ["y"])]
    constants = {"w": table, "other": table.T, "k": np.float32(0.5)}
    converted = check(make_model(nodes, inputs, constants=constants), inputs)
    assert len(converted.to_bytes()) < 1.2 * table.nbytes
    assert count_operators(converted)["MATMUL"] == 1


@pytest.mark.parametrize(
    ("length", "parts", "attributes"),
    [
        (4096, 1, {"onesided": 1}),
        (1000, 2, {"inverse": 1}),
        (1031, 2, {}),  # A prime.
        (2 * 521, 1, {}),
    ],
)
def test_a_long_transform_stores_no_large_basis(length, parts, attributes):
    x = random((2, length, parts))
    numbers = x[..., 0] + 1j * x[..., 1] if parts == 2 else x[..., 0]
    exact = (np.fft.ifft if "inverse" in attributes else np.fft.fft)(numbers.astype(complex))
    exact = exact[:, : length // 2 + 1] if "onesided" in attributes else exact
    expected = np.stack([exact.real, exact.imag], -1).astype(np.float32)
    model = single("DFT", {"x": x}, **attributes)
    assert len(check(model, {"x": x}, expected, atol=2e-6 * abs(exact).max()).to_bytes()) < 400_000


def test_a_long_real_inverse_and_a_long_stft():
    signal = random((1, 3000))
    spectrum = np.fft.rfft(signal)
    inputs = {"x": np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32)}
    check(single("DFT", inputs, inverse=1, onesided=1), inputs, signal[..., None])
    inputs = {"x": random((2, 3000, 1))}
    model = single("STFT", inputs, {"step": np.int64(700), "window": random((1024,))})
    assert len(check(model, inputs, atol=1e-3).to_bytes()) < 100_000
