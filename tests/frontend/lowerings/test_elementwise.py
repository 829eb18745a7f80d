import itertools

import numpy as np
import pytest
from onnx import helper

import tosa_tools
from tests.support.models import check, count_operators, random, run_onnxruntime, single

SPECIAL = [
    0,
    -0.0,
    0.5,
    -0.5,
    1,
    -1,
    1.5,
    2,
    -2,
    2.5,
    3,
    -3,
    7.25,
    -30,
    100,
    np.inf,
    -np.inf,
    np.nan,
]
FINITE = np.concatenate([SPECIAL[:-3], np.linspace(-9, 9, 73), [-100, 6e4, -6e4]])


def pairs(values, dtype):
    a, b = np.array([*itertools.product(values, values)]).astype(dtype).T
    return {"a": a.copy(), "b": b.copy()}


def edge_cases(dtype):
    limits = np.iinfo(dtype)
    return np.clip(
        [limits.min, limits.min + 1, -7, -1, 0, 1, 2, 5, 31, 46341, limits.max],
        limits.min,
        limits.max,
    )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("op_type", "about"),
    [
        *[
            (name, {})
            for name in ("Relu", "Selu", "Gelu", "Mish", "HardSwish", "Softplus", "Softsign")
        ],
        *[
            (name, {"alpha": 0.3})
            for name in ("Elu", "Selu", "Celu", "Swish", "HardSigmoid", "ThresholdedRelu")
        ],
        *[("LeakyRelu", {"alpha": alpha}) for alpha in (-0.5, 0.0, 0.1, 1.05)],
        ("Gelu", {"approximate": "tanh"}),
        ("Shrink", {"bias": 0.25, "lambd": 1.5}),
    ],
)
def test_activations(op_type, about, dtype):
    x = FINITE.astype(dtype)
    wide = {"x": x.astype(np.float32)}
    expected = run_onnxruntime(single(op_type, wide, opset=24, **about), wide)["y"].astype(dtype)
    check(single(op_type, {"x": x}, opset=24, **about), {"x": x}, expected)


def test_gated_activations():
    inputs = {"a": random((9,)), "b": random((9,), seed=1)}
    for gated, plain, about in (("SwiGLU", "Swish", {"alpha": 0.5}), ("GeGLU", "Gelu", {})):
        gate = {"a": inputs["a"]}
        expected = run_onnxruntime(single(plain, gate, opset=24, **about), gate)["y"] * inputs["b"]
        check(single(gated, inputs, opset=29, **about), inputs, expected)


@pytest.mark.parametrize("slope", [[[0.1], [1]], [[-1], [3]], [0, 0.5, 0.25], 0.2])
def test_prelu(slope):
    inputs, slopes = {"x": random((4, 2, 3))}, {"slope": np.float32(slope)}
    check(single("PRelu", inputs, slopes), inputs)
    inputs["slope"] = np.asarray(slopes["slope"])
    check(single("PRelu", inputs), inputs)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("op_type", "function"),
    [
        ("Sqrt", np.sqrt),
        ("Round", np.rint),
        ("Sign", np.sign),
        ("Log", np.log),
        ("Reciprocal", np.reciprocal),
        ("IsNaN", np.isnan),
        ("IsInf", np.isinf),
        ("Neg", np.negative),
    ],
)
def test_special_values_of_one_operand(op_type, function, dtype):
    x = np.array(SPECIAL, dtype)
    with np.errstate(all="ignore"):
        expected = function(x)
    check(single(op_type, {"x": x}), {"x": x}, expected)


BINARY = [
    ("Add", {}, np.add),
    ("Sub", {}, np.subtract),
    ("Mul", {}, np.multiply),
    ("Max", {}, np.maximum),
    ("Min", {}, np.minimum),
    ("Equal", {}, np.equal),
    ("Less", {}, np.less),
    ("GreaterOrEqual", {}, np.greater_equal),
]
REMAINDERS = [("Mod", {"fmod": 1}, np.fmod), ("Mod", {"fmod": 0}, np.mod)]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("op_type", "about", "function"),
    [*BINARY, *REMAINDERS, ("Div", {}, np.divide), ("Pow", {}, np.power)],
)
def test_special_values_of_two_operands(op_type, about, function, dtype):
    inputs = pairs(SPECIAL, dtype)
    with np.errstate(all="ignore"):
        expected = function(*inputs.values())
    check(single(op_type, inputs, opset=28, **about), inputs, expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize(
    ("op_type", "about", "function"),
    [
        *BINARY,
        ("BitwiseAnd", {}, np.bitwise_and),
        ("BitwiseXor", {}, np.bitwise_xor),
        ("BitShift", {"direction": "LEFT"}, np.left_shift),
        ("BitShift", {"direction": "RIGHT"}, np.right_shift),
    ],
)
def test_small_integers_wrap(op_type, about, function, dtype):
    inputs = pairs(edge_cases(dtype), dtype)
    check(single(op_type, inputs, opset=28, **about), inputs, function(*inputs.values()))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "int32"])
@pytest.mark.parametrize(("op_type", "about", "function"), [*REMAINDERS, ("Div", {}, np.divide)])
def test_integer_division(op_type, about, function, dtype):
    inputs = pairs(edge_cases(dtype)[1:], dtype)
    inputs["b"][inputs["b"] == 0] = 3
    check(single(op_type, inputs, **about), inputs, function(*inputs.values()).astype(dtype))


@pytest.mark.parametrize(
    "exponent", [0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.5, -1.5, 0.3, -0.75, 2.2, 33, np.inf]
)
def test_constant_powers(exponent):
    x = np.float32(SPECIAL)
    x[1] = 1e-3  # The sign of zero is not kept.
    with np.errstate(all="ignore"):
        expected = np.power(x, np.full_like(x, exponent))
    model = single("Pow", {"x": x}, {"e": np.float32(exponent)})
    counts = count_operators(check(model, {"x": x}, expected, rtol=2e-5, atol=0))
    assert counts["SELECT"] <= (exponent % 1 > 0) or exponent > 32


@pytest.mark.parametrize("exponent_type", ["int32", "int64", "float32"])
def test_integer_powers_are_exact(exponent_type):
    inputs = {
        "a": np.int32([3, -3, 7, 0, -1, 1, 2, 2]),
        "b": np.array([19, 5, 11, 0, 101, -4, 30, -1], exponent_type),
    }
    check(single("Pow", inputs), inputs)


@pytest.mark.parametrize("exponent", np.float32([0.3, 1 / 3, -0.75, 2.2]))
def test_the_documented_error_of_a_fractional_power(exponent):
    x = np.geomspace(1e-15, 1e15, 20_001).astype(np.float32)
    logarithm = np.log(x.astype(np.float64)) * exponent
    got = tosa_tools.run(tosa_tools.convert(single("Pow", {"x": x}, {"e": exponent})), {"x": x})
    assert (abs(got["y"] / np.exp(logarithm) - 1) <= 2e-7 * (1 + abs(logarithm))).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_the_ends_of_int32_wrap_to_unsigned(dtype):
    inputs = {"x": np.int32([-(2**31), 5 - 2**31, -1, 0, 200, 40000, 2**31 - 1])}
    check(single("Cast", inputs, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))), inputs)


@pytest.mark.parametrize("is_constant", [True, False])
def test_a_float_remainder_stays_exact_for_large_quotients(is_constant):
    operands = {"a": np.geomspace(1, 1e13, 500).astype("f4"), "b": np.float32([2 * np.pi])}
    inputs = {"a": operands["a"]} if is_constant else operands
    constants = {"b": operands["b"]} if is_constant else {}
    model = single("Mod", inputs, constants, fmod=1)
    check(model, inputs, np.fmod(*operands.values()), rtol=0, atol=5e-7)
