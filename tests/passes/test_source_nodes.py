"""Every ONNX node that goes into an operator is recorded, and survives a file."""

import numpy as np

import tosa_tools
from tests.support.models import make_model, node, random


def sources(tmp_path, **options):
    nodes = [
        node("Conv", ["x", "w"], ["a"], name="conv"),
        node("BatchNormalization", ["a", "g", "g", "g", "v"], ["b"], name="norm"),
        node("Relu", ["b"], ["y"], name="relu"),
    ]
    constants = {"w": random((3, 2, 1, 1)), "g": random((3,)), "v": np.ones(3, np.float32)}
    model = make_model(nodes, {"x": random((1, 2, 4, 4))}, constants=constants)
    tosa_tools.convert(model, io_layout="nhwc", **options).save(tmp_path / "model.tosa")
    operators = tosa_tools.load(tmp_path / "model.tosa").graph.operators()
    return {op.kind: [origin.node for origin in op.origins] for op in operators if op.origins}


def test_a_folded_node_stays_with_the_operator_that_absorbed_it(tmp_path):
    assert sources(tmp_path) == {"CONV2D": ["conv", "norm"], "CLAMP": ["relu"]}


def test_a_convolutions_rescale_is_charged_to_the_convolution(tmp_path):
    options = {"quantize": "int8", "calibration": {"x": random((8, 1, 2, 4, 4))}, "min_snr": 0}
    found = sources(tmp_path, target="integer", **options)
    assert found == {"CONV2D": ["conv", "norm"], "RESCALE": ["conv", "norm", "relu"]}
