import numpy as np
import pytest

import tosa_tools
from tests.support.models import check, random, refusal, run_onnxruntime, single

x = random((2, 3, 4, 3))
X, V = {"x": x}, random((3,))
BY_CHANNEL = V[:, None, None]


@pytest.mark.parametrize(
    ("op_type", "opset", "constants", "attributes", "expected"),
    [
        ("Add", 6, [V], {"broadcast": 1}, x + V),
        ("Sub", 6, [V], {"broadcast": 1, "axis": 1}, x - BY_CHANNEL),
        (
            "Mul",
            1,
            [x[:, :, 0, 0]],
            {"broadcast": 1, "axis": 0, "consumed_inputs": [0]},
            x * x[:, :, :1, :1],
        ),
        ("Greater", 6, [V], {"broadcast": 1, "axis": 1}, x > BY_CHANNEL),
        ("Pow", 6, [np.float32(2)], {"broadcast": 1}, x * x),
        ("PRelu", 6, [V], {}, np.where(x < 0, x * BY_CHANNEL, x)),
        ("Relu", 1, [], {"consumed_inputs": [0]}, x.clip(0)),
        ("Clip", 1, [], {"min": 0.0}, x.clip(0)),
        ("Selu", 1, [], {}, 1.0507 * np.where(x < 0, 1.6732 * np.expm1(x), x)),
        ("Dropout", 6, [], {"is_test": 1}, x),
        ("Cast", 1, [], {"to": "INT32"}, x.astype(np.int32)),
        ("Concat", 1, [x], {}, np.concatenate([x, x], 1)),
        ("Reshape", 4, [], {"shape": [0, -1]}, x.reshape(2, -1)),
        (
            "Pad",
            1,
            [],
            {"paddings": [0, 0, 1, 0, 0, 0, 0, 2]},
            np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)]),
        ),
        ("Tile", 1, [np.float32(2), np.float32(1)], {}, np.tile(x, (1, 2, 1, 1))),
        ("Upsample", 6, [], {"height_scale": 2.0, "width_scale": 3.0}, x.repeat(2, 2).repeat(3, 3)),
        (
            "BatchNormalization",
            6,
            [V, V, V, V * 0 + 4],
            {"is_test": 1, "epsilon": 0.0},
            (x - BY_CHANNEL) / 2 * BY_CHANNEL + BY_CHANNEL,
        ),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_old_forms_convert_and_verify(op_type, opset, constants, attributes, expected):
    named = {f"c{i}": value for i, value in enumerate(constants)}
    model = single(op_type, X, named, opset=opset, **attributes)
    assert tosa_tools.diff(model, check(model, X, expected)).ok


@pytest.mark.parametrize(("op_type", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers(op_type, gates):
    inputs, weights = {"x": x[0]}, {"w": random((1, 2 * gates, 3)), "r": random((1, 2 * gates, 2))}
    old = single(op_type, inputs, weights, opset=1, hidden_size=2, output_sequence=1)
    expected = run_onnxruntime(single(op_type, inputs, weights, opset=7, hidden_size=2), inputs)
    assert tosa_tools.diff(old, check(old, inputs, expected)).ok


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Scale", {"scale": 3.0}),
        ("Crop", {"border": [1, 0, 0, 2]}),
        ("Crop", {"border": [0, 1, 0, 0], "scale": [2, 2]}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
    ],
)
def test_experimental_operators(op_type, attributes):
    check(single(op_type, X, opset=8, **attributes), X)


def test_training_mode_and_silent_broadcasting_are_refused():
    assert "training mode" in str(refusal(single("Dropout", X, opset=6)))
    assert "without broadcast" in str(refusal(single("Add", X, {"v": V}, opset=6)))
