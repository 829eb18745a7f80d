import numpy as np
import pytest

import tosa_tools
from tests.support.models import check, make_model, node, random, refusal, single

QONNX = {"domain": "qonnx.custom_op.general"}


def quantizer(op_type, x, parameters, expected, **attributes):
    """Check the conversion, and the reference that `diff` computes, against known values."""
    inputs = {"x": np.float32(x)}
    constants = {f"p{i}": np.float32(value) for i, value in enumerate(parameters)}
    model = single(op_type, inputs, constants, **QONNX | attributes)
    converted = check(model, inputs, np.float32(expected))
    assert tosa_tools.diff(model, converted, inputs=inputs, rtol=0, atol=1e-6).ok


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("ROUND", [-2, -2, -1, 0, 1, 2, 2]),
        ("half_up", [-3, -2, -1, 0, 1, 2, 3]),
        ("HALF_DOWN", [-2, -1, -1, 0, 1, 1, 2]),
        ("FLOOR", [-3, -2, -2, 0, 1, 1, 2]),
        ("CEIL", [-2, -1, -1, 0, 2, 2, 3]),
        ("UP", [-3, -2, -2, 0, 2, 2, 3]),
        ("DOWN", [-2, -1, -1, 0, 1, 1, 2]),
    ],
)
def test_rounding_modes(mode, expected):
    x = np.array([-2.5, -1.5, -1.25, 0, 1.25, 1.5, 2.5])
    quantizer("Quant", x / 4, [0.25, 0, 4], np.array(expected) / 4, rounding_mode=mode)


@pytest.mark.parametrize(
    ("signed", "narrow", "bits", "low", "high"),
    [(1, 0, 3, -4, 3), (1, 1, 3, -3, 3), (0, 0, 3, 0, 7), (0, 1, 3, 0, 6), (1, 0, 1, -1, 1)],
)
def test_limits(signed, narrow, bits, low, high):
    quantizer(
        "IntQuant",
        [-99, 99],
        [2, 1, bits],
        [2 * low - 2, 2 * high - 2],
        signed=signed,
        narrow=narrow,
    )


def test_a_tie_is_rounded_after_the_zero_point_is_added():
    quantizer(
        "Quant",
        [[0.5, 1.5]] * 2,
        [[[1], [1]], [[1], [0]], 8],
        [[1, 1], [0, 2]],
        domain="onnx.brevitas",
    )


def test_the_kin_of_quant():
    quantizer("BipolarQuant", [-2, 0, 3], [0.5], [-0.5, 0.5, 0.5])
    quantizer("Trunc", [3.5, -0.5, 9], [0.5, 0, 8, 6], [0.5, -0.5, 2], rounding_mode="FLOOR")
    quantizer("Trunc", [3.5, -0.5, 99], [0.5, 0, 8, 2, 3], [2, -2, 6], rounding_mode="FLOOR")
    quantizer("FloatQuant", [0.4, 1.4, 5.2, -7, 99], [2, 2, 1, 1, 6], [0, 1, 6, -8, 12])
    thresholds = [[0, 1, 2], [5, 6, 7]]
    quantizer(
        "MultiThreshold",
        [[1, 5], [9, 0]],
        [thresholds],
        [[3, 1], [5, -1]],
        out_scale=2.0,
        out_bias=-1.0,
    )


def network(mode="ROUND", bits=4):
    constants = {
        "w": random((4, 3, 3, 3)),
        "ws": np.float32([0.3, 0.4, 0.2, 0.5]).reshape(4, 1, 1, 1),
    }
    constants |= {"b": random((4,)), "xs": np.float32(0.03), "ys": np.float32(0.9)}
    constants |= {"zero": np.float32(0), "eight": np.float32(8), "bits": np.float32(bits)}
    nodes = [
        node("Quant", ["x", "xs", "zero", "eight"], ["xq"], signed=1, narrow=1, **QONNX),
        node("Quant", ["w", "ws", "zero", "bits"], ["wq"], signed=1, narrow=1, **QONNX),
        node("Conv", ["xq", "wq", "b"], ["c"]),
        node("Relu", ["c"], ["r"]),
        node("Quant", ["r", "ys", "zero", "bits"], ["y"], signed=0, rounding_mode=mode, **QONNX),
    ]
    return make_model(nodes, {"x": random((1, 3, 8, 8))}, constants=constants)


@pytest.mark.parametrize("mode", ["ROUND", "FLOOR"])
def test_a_network_reaches_an_npu_without_calibration(mode):
    converted = tosa_tools.convert(model := network(mode), target="ethos-u55")
    assert converted.outputs[0].scale == pytest.approx(0.9)
    assert tosa_tools.diff(model, converted).ok


def test_the_opset_may_be_missing_and_a_width_must_be_whole():
    model = network()
    del model.opset_import[1:]
    assert tosa_tools.diff(model, tosa_tools.convert(model)).ok
    assert "bit width cannot be 2.5" in str(refusal(network(bits=2.5)))
