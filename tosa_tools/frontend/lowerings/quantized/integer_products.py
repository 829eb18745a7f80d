"""Lowers ConvInteger, MatMulInteger, and the dynamically quantised operators built on them.

TOSA takes one constant zero point for each operand. The effect of any other zero point is
subtracted from the sum afterwards.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.nn.conv import conv_windows, convolve
from tosa_tools.frontend.lowerings.nn.recurrent import lstm
from tosa_tools.frontend.lowerings.nn.windows import Ints, pad_explicitly
from tosa_tools.frontend.lowerings.quantized.quantization import dynamic_quantize
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import MICROSOFT, lowering
from tosa_tools.frontend.tensors import Tensor


def _signed(x: Tensor) -> Tensor:
    """Return an 8-bit tensor as int8.

    A uint8 tensor has 128 subtracted, which is how it is stored anyway. Its zero point moves by as
    much, so the difference between the two is unchanged.
    """
    require(x.dtype in (np.int8, np.uint8), f"an operand is {x.dtype}, not int8 or uint8")
    if x.data is not None:
        return t.constant(x.data.astype(np.int32) - t.storage_offset(x.dtype), np.int8)
    return Tensor(np.int8, x.shape, source=x.source)


def _zero_point(x: Tensor, given: Tensor | None) -> tuple[int, Tensor | None]:
    """Split a zero point into the constant that TOSA can take and an int32 remainder, or None."""
    point = _signed(t.constant(0, x.dtype) if given is None else t.alike(x, given)[1])
    if point.data is not None and (point.data == point.data.flat[0]).all():
        return int(point.data.flat[0]), None
    return 0, t.cast(point, np.int32)


@lowering("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    if b.rank == 1:
        return t.squeeze(matmul_integer(a, t.unsqueeze(b, 1), a_zero, b_zero), -1)
    if a.rank == 1:
        return t.squeeze(matmul_integer(t.unsqueeze(a, 0), b, a_zero, b_zero), -2)
    (a_point, a_rest), (b_point, b_rest) = _zero_point(a, a_zero), _zero_point(b, b_zero)
    a, b, depth = _signed(a), _signed(b), a.shape[-1]
    product = t.integer_matmul(a, b, a_point, b_point)
    if a_rest is not None:
        a_rest = t.unsqueeze(a_rest, 1) if a_rest.rank == 1 else a_rest  # One for each row.
        product -= a_rest * (t.reduce("SUM", t.widen(b), [-2]) - depth * b_point)
    if b_rest is not None:
        rows = t.reduce("SUM", t.widen(a), [-1]) - depth * a_point
        product -= b_rest * (rows if a_rest is None else rows - a_rest * depth)
    return product


@lowering("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Tensor:
    (x_point, x_rest), (w_point, w_rest) = _zero_point(x, x_zero), _zero_point(w, w_zero)
    x, w, channels = _signed(x), _signed(w), w.shape[0]
    require(x.rank == w.rank >= 3, "x and w need the same rank, of 3 or more")
    require(not kernel_shape or tuple(kernel_shape) == w.shape[2:], "kernel_shape contradicts w")
    windows = conv_windows(x, w, group, strides, dilations, pads, auto_pad)
    if x_rest is not None:  # Padding stands for real zero, so it must hold the zero point.
        amounts = [(window.before, max(window.overshoot, 0)) for window in windows]
        x, windows = pad_explicitly(x, windows, amounts, t.cast(x_rest.reshape(), np.int8))
    by_channel = (1, -1, *(1,) * len(windows))

    def filtered(weights: Tensor, point: int) -> Tensor:
        no_bias = t.full(weights.shape[:1], 0, np.int32)
        y = convolve(x, weights, no_bias, windows, group, (x_point, point))
        if x_rest is None:
            return y
        totals = t.reduce("SUM", (t.widen(weights) - point).reshape(weights.shape[0], -1), [1])
        return y - x_rest.reshape() * totals.reshape(*by_channel)

    y = filtered(w, w_point)
    if w_rest is None:
        return y
    sums = filtered(t.full((group, *w.shape[1:]), 1, np.int8), 0)
    if group > 1:
        sums = t.take(sums, np.arange(channels) // (channels // group), 1)
    return y - w_rest.reshape(*by_channel) * sums


@lowering("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    scale = t.cast(a_scale, np.float32) * t.cast(b_scale, np.float32)
    y = t.cast(t.cast(matmul_integer(a, b, a_zero, b_zero), np.float32) * scale, b_scale.dtype)
    return y if bias is None else y + bias


@lowering("DynamicQuantizeMatMul", domain=MICROSOFT, note="Integer targets need calibration.")
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, scale, zero = dynamic_quantize(a)
    return matmul_integer_to_float(steps, b, scale, b_scale, zero, b_zero, bias)


@lowering("DynamicQuantizeLSTM", domain=MICROSOFT, note="Integer targets need calibration.")
def dynamic_quantize_lstm(
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
) -> list[Tensor | None]:
    operands = {"W": (w, w_scale, w_zero), "R": (r, r_scale, r_zero)}
    for name, (weights, *params) in operands.items():
        require(weights.rank == 3, f"{name} needs three axes")
        fitting = (weights.shape[:1], weights.shape[::2])
        require(all(item.shape in fitting for item in params), f"the scales do not suit {name}")

    def product(name: str, direction_index: int) -> Callable[[Tensor], Tensor]:
        weights, scale, zero = (t.pick(item, 0, direction_index) for item in operands[name])
        return lambda real: dynamic_quantize_matmul(real, weights, scale, zero)

    return lstm(
        node, x, t.transpose(w, (0, 2, 1)), t.transpose(r, (0, 2, 1)), b,
        sequence_lens, initial_h, initial_c, peepholes, product,
        hidden_size=hidden_size, direction=direction, activations=activations,
        activation_alpha=activation_alpha, activation_beta=activation_beta, clip=clip,
        input_forget=input_forget,
    )  # fmt: skip
