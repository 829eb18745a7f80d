"""Lowers the QLinear operators (QOperator format) as dequantise, float operator, quantise.

The quantiser then turns that into integer arithmetic, just as it does for a QDQ model.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.math.matrix import gemm
from tosa_tools.frontend.lowerings.nn.activation import leaky_relu
from tosa_tools.frontend.lowerings.nn.conv import conv
from tosa_tools.frontend.lowerings.nn.pool import average_pool, global_average_pool
from tosa_tools.frontend.lowerings.nn.softmax import softmax
from tosa_tools.frontend.lowerings.nn.windows import Ints, channels_first
from tosa_tools.frontend.lowerings.nn.windows import channels_last as to_channels_last
from tosa_tools.frontend.lowerings.quantized.quantization import dequantize, quantize
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import MICROSOFT, lowering
from tosa_tools.frontend.tensors import Tensor

Point = Tensor | None


def _like(y: Tensor, scale: Tensor, zero_point: Point, like: Tensor) -> Tensor:
    """Quantise `y`. Without a zero point, the result has the type of `like`."""
    return quantize(y, scale, t.constant(0, like.dtype) if zero_point is None else zero_point)


def _real(x: Tensor, scale: Tensor, zero_point: Point, axis: int = 0) -> Tensor:
    """Dequantise `x` to fp32."""
    scale = t.cast(scale, np.float32)
    if scale.rank <= 1:
        return dequantize(x, scale, zero_point, axis=axis)
    # A matrix product's scales may come in a shape that broadcasts.
    zero = 0 if zero_point is None else t.cast(zero_point, np.float32)
    return (t.cast(x, np.float32) - zero) * scale


def _bias(bias: Tensor | None, input_scale: Tensor, weight_scale: Tensor) -> Tensor | None:
    """Dequantise an int32 bias, whose scale is the input's scale times the weights' scale."""
    return (
        None if bias is None else t.cast(bias, np.float32) * (input_scale.reshape() * weight_scale)
    )


def _in_layout(channels_last: int, apply: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return to_channels_last(apply(channels_first(x))) if channels_last else apply(x)


@lowering("QLinearConv", domain=MICROSOFT)
@lowering("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Point,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Point,
    y_scale: Tensor,
    y_zero: Point,
    bias: Tensor | None = None,
    *,
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
    channels_last: int = 0,
) -> Tensor:
    def apply(real: Tensor) -> Tensor:
        return conv(
            real, _real(w, w_scale, w_zero), _bias(bias, x_scale, w_scale),
            kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=pads,
            auto_pad=auto_pad, group=group,
        )  # fmt: skip

    return _like(_in_layout(channels_last, apply, _real(x, x_scale, x_zero)), y_scale, y_zero, x)


@lowering("QLinearAdd", "QLinearMul", domain=MICROSOFT)
@lowering("QLinearMatMul")
def qlinear_binary(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Point,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Point,
    y_scale: Tensor,
    y_zero: Point = None,
) -> Tensor:
    combine = {"QLinearAdd": t.add, "QLinearMul": t.multiply}.get(node.op_type, t.matmul)
    y = combine(_real(a, a_scale, a_zero, -2), _real(b, b_scale, b_zero, -1))
    return _like(y, y_scale, y_zero, a)


@lowering("QGemm", domain=MICROSOFT)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Point,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Point,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Point = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    operands = _real(a, a_scale, a_zero), _real(b, b_scale, b_zero, 0 if transB else 1)
    y = gemm(
        *operands, _bias(c, a_scale, b_scale), alpha=alpha, beta=alpha, transA=transA, transB=transB
    )
    return y if y_scale is None else _like(y, y_scale, y_zero, a)


@lowering("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(
    x: Tensor, x_scale: Tensor, x_zero: Point, y_scale: Tensor, y_zero: Point = None
) -> Tensor:
    return _like(t.apply("SIGMOID", _real(x, x_scale, x_zero)), y_scale, y_zero, x)


@lowering("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Point,
    y_scale: Tensor,
    y_zero: Point = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return _like(leaky_relu(_real(x, x_scale, x_zero), alpha=alpha), y_scale, y_zero, x)


@lowering("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Point,
    y_scale: Tensor,
    y_zero: Point,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    axes = range(x.axis(axis), x.rank) if opset < 13 else [axis]
    return _like(softmax(_real(x, x_scale, x_zero), *axes), y_scale, y_zero, x)


@lowering("QLinearReduceMean", domain=MICROSOFT)
def qlinear_reduce_mean(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Point,
    y_scale: Tensor,
    y_zero: Point = None,
    *,
    axes: Sequence[int],
    keepdims: int = 1,
) -> Tensor:
    named = {x.axis(axis) for axis in axes}
    y = t.mean(_real(x, x_scale, x_zero), named)
    kept = [size for axis, size in enumerate(y.shape) if keepdims or axis not in named]
    return _like(y.reshape(*kept), y_scale, y_zero, x)


@lowering("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Point,
    y_scale: Tensor,
    y_zero: Point,
    *,
    channels_last: int = 0,
) -> Tensor:
    y = _in_layout(channels_last, global_average_pool, _real(x, x_scale, x_zero))
    return _like(y, y_scale, y_zero, x)


@lowering("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Point,
    y_scale: Tensor,
    y_zero: Point = None,
    *,
    kernel_shape: Sequence[int],
    strides: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Tensor:
    def apply(real: Tensor) -> Tensor:
        return average_pool(
            real, kernel_shape=kernel_shape, strides=strides, pads=pads, auto_pad=auto_pad,
            ceil_mode=ceil_mode, count_include_pad=count_include_pad,
        )  # fmt: skip

    return _like(_in_layout(channels_last, apply, _real(x, x_scale, x_zero)), y_scale, y_zero, x)


@lowering("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    require(triples and len(triples) % 3 == 0, "each input needs a scale and a zero point")
    parts = map(_real, triples[::3], triples[1::3], triples[2::3])
    return quantize(t.concat(list(parts), axis), y_scale, y_zero)


@lowering("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Point,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Point,
    y_scale: Tensor,
    y_zero: Point,
) -> Tensor:
    y = t.where(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero))
    return _like(y, y_scale, y_zero, a)
