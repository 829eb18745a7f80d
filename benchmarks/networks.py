"""Builds the models to measure, with the shapes of real networks and seeded random weights."""

from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Network:
    def __init__(self, *shape: int) -> None:
        self.shape, self.rng = shape, np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(self, data: Any) -> str:
        self.tensors.append(numpy_helper.from_array(np.asarray(data), f"c{len(self.tensors)}"))
        return self.tensors[-1].name

    def weights(self, *shape: int, fan_in: int = 100) -> str:
        return self.constant(self.rng.standard_normal(shape, np.float32) / np.float32(fan_in**0.5))

    def conv(
        self, x: str, inputs: int, outputs: int, size: int, stride: int = 1, group: int = 1
    ) -> str:
        shape = outputs, inputs // group, size, size
        operands = x, self.weights(*shape, fan_in=prod(shape[1:])), self.weights(outputs)
        return self.op("Conv", *operands, strides=[stride] * 2, pads=[size // 2] * 4, group=group)

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        product = self.op("MatMul", x, self.weights(inputs, outputs, fan_in=inputs))
        return self.op("Add", product, self.weights(outputs))

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant(shape))

    def lstm(self, x: str, inputs: int, hidden: int, directions: int) -> str:
        shapes = (
            (directions, 4 * hidden, inputs),
            (directions, 4 * hidden, hidden),
            (directions, 8 * hidden),
        )
        weights = (self.weights(*shape, fan_in=hidden) for shape in shapes)
        direction = "bidirectional" if directions == 2 else "forward"
        return self.op("LSTM", x, *weights, hidden_size=hidden, direction=direction)

    def finish(self, y: str, shape: Sequence[int]) -> onnx.ModelProto:
        source = helper.make_tensor_value_info("x", TensorProto.FLOAT, self.shape)
        result = helper.make_tensor_value_info(y, TensorProto.FLOAT, shape)
        graph = helper.make_graph(self.nodes, "network", [source], [result], self.tensors)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def resnet18() -> onnx.ModelProto:
    net, width = Network(1, 3, 224, 224), 64
    x = net.op("Relu", net.conv("x", 3, 64, 7, 2))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for wider in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = wider // width
        y = net.conv(net.op("Relu", net.conv(x, width, wider, 3, stride)), wider, wider, 3)
        shortcut = x if stride == 1 else net.conv(x, width, wider, 1, stride)
        x, width = net.op("Relu", net.op("Add", y, shortcut)), wider
    features = net.op("Flatten", net.op("GlobalAveragePool", x))
    logits = net.op("Gemm", features, net.weights(1000, 512), net.weights(1000), transB=1)
    return net.finish(logits, (1, 1000))


def detector() -> onnx.ModelProto:
    """Build a MobileNet-style detector.

    It has inverted residuals with hard-swish and squeeze-excite, followed by a feature pyramid.
    """
    net, width, stages = Network(1, 3, 320, 320), 16, []
    x = net.op("HardSwish", net.conv("x", 3, width, 3, 2))
    for wider, size in ((24, 3), (40, 5), (80, 3), (160, 5)):
        for stride in (2, 1):
            inner = 4 * width
            y = net.op("HardSwish", net.conv(x, width, inner, 1))
            y = net.op("HardSwish", net.conv(y, inner, inner, size, stride, inner))
            squeezed = net.op("Relu", net.conv(net.op("GlobalAveragePool", y), inner, width, 1))
            y = net.op("Mul", y, net.op("HardSigmoid", net.conv(squeezed, width, inner, 1)))
            y = net.conv(y, inner, wider, 1)
            x, width = y if stride == 2 else net.op("Add", x, y), wider
        stages.append(net.conv(x, width, 96, 1))
    x, double = stages.pop(), net.constant(np.array([1, 1, 2, 2], np.float32))
    while stages:
        about = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        x = net.op("Add", net.op("Resize", x, "", double, **about), stages.pop())
    scores = net.conv(net.op("Relu", net.conv(x, 96, 24, 3)), 24, 1, 1)
    return net.finish(net.op("Sigmoid", scores), (1, 1, 80, 80))


def transformer(tokens: int = 128, width: int = 384, heads: int = 12) -> onnx.ModelProto:
    """Build a transformer encoder with six layers of MiniLM's size."""
    net, x = Network(1, tokens, width), "x"

    def normalized(a: str, b: str) -> str:
        gain = net.constant(np.ones(width, np.float32))
        return net.op("LayerNormalization", net.op("Add", a, b), gain, net.weights(width))

    def by_head(source: str, *perm: int) -> str:
        split = net.reshape(net.dense(source, width, width), 1, tokens, heads, -1)
        return net.op("Transpose", split, perm=perm)

    for _ in range(6):
        scores = net.op("MatMul", by_head(x, 0, 2, 1, 3), by_head(x, 0, 2, 3, 1))
        scores = net.op("Mul", scores, net.constant(np.float32((heads / width) ** 0.5)))
        mixed = net.op("MatMul", net.op("Softmax", scores), by_head(x, 0, 2, 1, 3))
        mixed = net.reshape(net.op("Transpose", mixed, perm=[0, 2, 1, 3]), 1, tokens, width)
        x = normalized(x, net.dense(mixed, width, width))
        x = normalized(
            x, net.dense(net.op("Gelu", net.dense(x, width, 4 * width)), 4 * width, width)
        )
    return net.finish(x, (1, tokens, width))


def crnn() -> onnx.ModelProto:
    """Build a CRNN for a text line of 32 by 128 pixels: convolutions, two bidirectional LSTMs."""
    net, x, width = Network(1, 1, 32, 128), "x", 1
    for wider, pool in (
        (64, (2, 2)),
        (128, (2, 2)),
        (256, None),
        (256, (2, 1)),
        (512, None),
        (512, (4, 1)),
    ):
        x, width = net.op("Relu", net.conv(x, width, wider, 3)), wider
        x = net.op("MaxPool", x, kernel_shape=pool, strides=pool) if pool else x
    x = net.op("Transpose", net.reshape(x, 1, 512, 32), perm=[2, 0, 1])
    for _ in range(2):
        x = net.reshape(net.lstm(x, 512, 256, 2), 32, 1, 512)
    return net.finish(net.dense(x, 512, 37), (32, 1, 37))


def long_lstm(steps: int) -> onnx.ModelProto:
    net = Network(steps, 1, 32)
    return net.finish(net.lstm("x", 32, 64, 1), (steps, 1, 1, 64))


def save_gibibyte_model(path: Path, layers: int = 16, width: int = 4096) -> None:
    """Save a model of dense layers whose weights are external data, in a file beside it.

    The weights are transposed, as PyTorch exports them.
    """
    net, x, size = Network(1, width), "x", 4 * width * width
    with open(path.with_suffix(".data"), "wb") as file:
        for index in range(layers):
            (net.rng.random((width, width), np.float32) - np.float32(0.5)).tofile(file)
            tensor = TensorProto(name=f"w{index}", dims=[width] * 2, data_type=TensorProto.FLOAT)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": Path(file.name).name, "offset": index * size, "length": size}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            net.tensors.append(tensor)
            x = net.op("Tanh", net.op("Gemm", x, tensor.name, transB=1))
    path.write_bytes(net.finish(x, (1, width)).SerializeToString())
