"""A quantised model keeps all of its bits through products, quotients and normalisations."""

import numpy as np
import pytest

import tosa_tools
from tests.support.models import check, make_model, node, random, refusal, run_onnxruntime
from tests.support.quantized import assert_integer_only, run_real, snr_db

TARGETS = ["integer", "ethos-u55"]


def between_scales(nodes, inputs, scales, constants=None, result=None):
    """Dequantise each input `a` to `ra`. With `result`, quantise the nodes' `r` to `y`."""
    constants = dict(constants or {})
    for name, (scale, point) in (scales | ({"y": result} if result else {})).items():
        constants |= {f"s{name}": np.float32(scale), f"z{name}": point}
    head = [node("DequantizeLinear", [n, f"s{n}", f"z{n}"], [f"r{n}"]) for n in scales]
    tail = (
        node("QuantizeLinear", ["r", "sy", "zy"], ["y"]) if result else node("Identity", "r", "y")
    )
    return make_model([*head, *nodes, tail], inputs, constants=constants, opset=21)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("second", ["int8", "int16"])
def test_16_bit_operands_of_a_matmul(second, target):
    inputs = {"a": random((2, 5, 8), np.uint16), "b": random((2, 8, 3), second)}
    step = 1 / np.iinfo(second).max
    scales = {"a": (1e-4, np.uint16(9000)), "b": (step, np.array(-7, second))}
    nodes = [node("MatMul", ["ra", "rb"], ["r"])]
    model = between_scales(nodes, inputs, scales, result=(5e-4, np.int16(0)))
    assert_integer_only(check(model, inputs, atol=1, target=target))


def test_16_bit_weights_that_arrive_at_run_time():
    inputs = {"a": random((1, 2, 5, 5), np.int16), "b": random((3, 2, 2, 2), np.int16)}
    scales = {"a": (1e-4, np.int16(300)), "b": (3e-5, np.int16(0))}
    nodes = [node("Conv", ["ra", "rb"], ["r"], pads=[1] * 4)]
    model = between_scales(nodes, inputs, scales, result=(5e-4, np.int16(0)))
    assert_integer_only(check(model, inputs, atol=1, target="integer"))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(16, 64), (2, 16, 64)])
def test_weights_on_the_left_of_a_matmul_stay_exact(shape, target):
    inputs = {"a": np.where(random((2, 64, 16)) < 0, -128, 127).astype(np.int8)}
    scales = {"a": (0.02, np.int8(0)), "w": (0.01, np.int8(3))}
    nodes, weights = [node("MatMul", ["rw", "ra"], ["r"])], {"w": random(shape, np.int8) // 2}
    model = between_scales(nodes, inputs, scales, weights, result=(0.002, np.int16(0)))
    assert_integer_only(check(model, inputs, atol=1, target=target))


@pytest.mark.parametrize("target", ["generic", "integer"])
def test_a_reciprocal_across_its_pole_is_right_or_refused(target):
    inputs = {"a": np.arange(-32768, 32768).astype(np.int16)}
    nodes, scales = [node("Reciprocal", ["ra"], ["r"])], {"a": (3.5e-5, np.int16(21800))}
    model = between_scales(nodes, inputs, scales, result=(0.45, np.int8(-100)))
    try:
        converted = tosa_tools.convert(model, target=target)
    except tosa_tools.ConversionError as error:
        assert target == "integer" and error.errors[0].op_type == "Reciprocal"
        return
    wanted = run_onnxruntime(model, inputs)["y"].astype(int)
    assert np.abs(converted.run(inputs)["y"] - wanted).max() <= 1


def floored(*nodes):
    return [*nodes, node("Max", ["total", "floor"], ["norm"]), node("Div", ["x", "norm"], ["r"])]


SIGNED = node("Identity", ["ra"], ["x"])
NORMALIZATIONS = {
    "l2": floored(SIGNED, node("ReduceL2", ["x", "axes"], ["total"])),
    "l1": floored(SIGNED, node("ReduceL1", ["x", "axes"], ["total"])),
    "sum": floored(node("Relu", ["ra"], ["x"]), node("ReduceSum", ["x", "axes"], ["total"])),
    "peak": floored(SIGNED, node("Abs", "x", "m"), node("ReduceMax", ["m", "axes"], ["total"])),
    "lp": [node("LpNormalization", ["ra"], ["r"], p=2)],
    "expanded": [
        node("ReduceL2", ["ra", "axes"], ["total"]),
        node("Add", ["total", "floor"], ["norm"]),
        node("Expand", ["norm", "shape"], ["wide"]),
        node("Div", ["ra", "wide"], ["r"]),
    ],
}


def normalized(nodes, inputs):
    constants = {"axes": [1], "floor": np.float32(1e-12), "shape": [8, 32]}
    return between_scales(nodes, inputs, {"a": (0.05, np.int8(0))}, constants)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", NORMALIZATIONS)
def test_a_final_normalization_keeps_loud_and_quiet_rows(name, target):
    inputs = {"a": random((8, 32), np.int8) >> np.arange(8, dtype=np.int8)[:, None] % 7}
    model = normalized(NORMALIZATIONS[name], inputs)
    converted = tosa_tools.convert(model, target=target)
    got, wanted = run_real(converted, inputs)["y"], run_onnxruntime(model, inputs)["y"]
    assert min(map(snr_db, got, wanted)) > 50
    assert_integer_only(converted, inputs, {"a": inputs["a"] * 0})


def test_a_quotient_with_no_useful_bound_is_refused():
    nodes = floored(SIGNED, node("ReduceSum", ["x", "axes"], ["total"]))
    model = normalized(nodes, {"a": random((8, 32), np.int8)})
    assert "calibration" in refusal(model, target="integer").errors[0].hint


def test_a_bias_with_a_scale_of_its_own_is_not_rounded_to_the_accumulator():
    inputs = {"a": np.full((1, 3, 2, 2), 7, np.int8)}
    scales = {"a": (0.7, np.int8(7)), "w": (0.01, np.int8(5)), "b": (0.0167, np.int8(5))}
    constants = {"w": random((3, 3, 2, 2), np.int8), "b": np.int8([71, -77, 47])}
    model = between_scales([node("Conv", ["ra", "rw", "rb"], ["r"])], inputs, scales, constants)
    got = run_real(tosa_tools.convert(model, target="integer"), inputs)["y"]
    np.testing.assert_allclose(got, run_onnxruntime(model, inputs)["y"], atol=1e-5)
