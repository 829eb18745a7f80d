"""Lowers the operators whose attributes or inputs were different before opset 7."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.containers import Item
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.math.casting import cast
from tosa_tools.frontend.lowerings.math.matrix import gemm
from tosa_tools.frontend.lowerings.nn import activation
from tosa_tools.frontend.lowerings.nn.normalization import batch_normalization
from tosa_tools.frontend.lowerings.nn.resize import resize_by_scales
from tosa_tools.frontend.lowerings.shape.pad import pad_by_attributes
from tosa_tools.frontend.lowerings.shape.reshaping import reshape
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import find_lowering, lowering
from tosa_tools.frontend.tensors import Tensor

_FOR_INFERENCE = "export the model for inference, which sets is_test"


def _as_in_opset_7(node: Node, *inputs: Tensor | None, **attributes: Any) -> list[Item | None]:
    found = find_lowering("", node.op_type, 7)
    assert found is not None
    return found.apply(inputs, attributes, lambda: node)


@lowering("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
def binary(
    node: Node, a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None
) -> list[Item | None]:
    require(broadcast or a.shape == b.shape, "without broadcast, the shapes must be equal")
    if broadcast and axis is not None and b.size > 1:
        b = b.reshape(*b.shape, *(1,) * (a.rank - a.axis(axis) - b.rank))
        require(a.axis(axis) + b.rank == a.rank, f"B does not fit into A from axis {axis}")
    return _as_in_opset_7(node, a, b)


@lowering("Gemm")
def gemm_with_broadcast(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    *,
    broadcast: int = 0,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    require(broadcast or not beta or c.size == y.size, "without broadcast, C must fit the product")
    return y


@lowering("BatchNormalization")
def batch_normalization_in_test(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    is_test: int = 0,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
) -> Tensor:
    if not is_test:
        raise Unsupported("it is in training mode", _FOR_INFERENCE)
    parameters = scale, bias, mean, variance
    return batch_normalization(
        node, x, *parameters, epsilon=epsilon, momentum=momentum, spatial=spatial
    )


@lowering("Dropout")
def dropout(x: Tensor, *, is_test: int = 0, ratio: float = 0.5) -> Tensor:
    if ratio and not is_test:
        raise Unsupported("in training mode it draws random numbers", _FOR_INFERENCE)
    return x


@lowering("GRU", "LSTM", "RNN")
def recurrent(
    node: Node,
    *inputs: Tensor | None,
    output_sequence: int = 0,
    hidden_size: int | None = None,
    direction: str = "forward",
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> list[Item | None]:
    given = {
        "hidden_size": hidden_size,
        "direction": direction,
        "activations": activations,
        "activation_alpha": activation_alpha,
        "activation_beta": activation_beta,
        "input_forget": input_forget,
        "linear_before_reset": linear_before_reset,
    }
    return _as_in_opset_7(node, *inputs, clip=clip, **{k: v for k, v in given.items() if v})


@lowering("PRelu")
def prelu_by_channel(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    if slope.rank == 1 and x.rank > 2:
        slope = slope.reshape(-1, *(1,) * (x.rank - 2))
    return activation.prelu(node, x, slope)


@lowering("Selu", precise=True)
def selu(x: Tensor, *, alpha: float = 1.6732, gamma: float = 1.0507) -> Tensor:
    return activation.selu(x, alpha=alpha, gamma=gamma)


@lowering("Cast")
def cast_by_name(x: Tensor, *, to: str) -> Tensor:
    names = dict(TensorProto.DataType.items())
    require(to in names, f"'{to}' is not one of ONNX's element types")
    return cast(x, to=names[to])


@lowering("Concat")
def concat(*parts: Tensor, axis: int = 1) -> Tensor:
    return t.concat(parts, axis)


@lowering("Pad")
def pad(
    data: Tensor, *, paddings: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Tensor:
    return pad_by_attributes(data, pads=paddings, mode=mode, value=value)


@lowering("Reshape")
def reshape_by_attribute(x: Tensor, *, shape: Sequence[int] = ()) -> Tensor:
    return reshape(x, t.constant(shape, np.int64))


@lowering("Tile")
def tile_one_axis(x: Tensor, tiles: Tensor, axis: Tensor) -> Tensor:
    count = int(tiles.item("tiles"))
    require(count >= 0, "tiles cannot be negative")
    return t.tile(x, t.with_size((1,) * x.rank, x.axis(int(axis.item("axis"))), count))


@lowering("Upsample")
def upsample(
    x: Tensor, *, height_scale: float, width_scale: float, mode: str = "nearest"
) -> Tensor:
    scales = t.constant([1, 1, height_scale, width_scale], np.float32)
    return resize_by_scales(x, scales, mode=mode)
