"""Lowers activation functions and Clip."""

import math

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor


@lowering("Relu")
def relu(x: Tensor) -> Tensor:
    return t.clamp(x, 0)


@lowering("Clip")
def clip_by_attributes(x: Tensor, *, min: float = -math.inf, max: float = math.inf) -> Tensor:
    return t.clamp(x, min, max)


@lowering("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    bounds = [bound for bound in (low, high) if bound is not None]
    require(all(bound.size == 1 for bound in bounds), "min and max must hold one element each")
    if all(bound.data is not None and not np.isnan(bound.data).any() for bound in bounds):
        lowest = -math.inf if low is None else low.item("min")
        return t.clamp(x, lowest, math.inf if high is None else high.item("max"))
    x = x if low is None else t.maximum(x, low.reshape())
    return x if high is None else t.minimum(x, high.reshape())


@lowering("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return t.maximum(x, x * alpha) if 0 < alpha <= 1 else t.where(x < 0, x * alpha, x)


@lowering("PRelu", since=7)
def prelu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    fits = t.broadcast_shape(x.shape, slope.shape) == x.shape
    require(fits, f"a slope of shape {list(slope.shape)} does not broadcast to {list(x.shape)}")
    if x.is_float and slope.data is not None:
        # A slope of 0 would turn an infinity into NaN, but integers have none.
        for_integers = node.options.for_integers and np.isfinite(slope.data).all()
        if (((slope.data > 0) | for_integers) & (slope.data <= 1)).all():
            return t.maximum(x, x * slope)
        if for_integers:  # A slope above 1 needs the minimum. Picking never needs more bits.
            steep, flat = np.maximum(slope.data, 1), np.minimum(slope.data, 1)
            return t.maximum(t.minimum(x, x * steep), t.minimum(x * slope, x * flat))
    return t.where(x < 0, x * slope, x)


@lowering("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return t.where(x > alpha, x, 0)


@lowering("HardSigmoid", precise=True)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return t.clamp(x * alpha + beta, 0, 1)


@lowering("HardSwish", precise=True)
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@lowering("Elu", precise=True)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return t.where(x < 0, (t.apply("EXP", x) - 1) * alpha, x)


@lowering("Selu", since=6, precise=True)
def selu(x: Tensor, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@lowering("Celu", since=12, precise=True)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    require(alpha, "alpha cannot be 0")
    return t.where(x < 0, (t.apply("EXP", x / alpha) - 1) * alpha, x)


@lowering("Gelu", since=20, precise=True)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require(approximate in ("none", "tanh"), f"approximate cannot be '{approximate}'")
    if approximate == "none":
        return x * 0.5 * (t.apply("ERF", x * math.sqrt(0.5)) + 1)
    slope = math.sqrt(8 / math.pi)  # (1 + tanh(z)) / 2 is sigmoid(2 z).
    return x * t.apply("SIGMOID", x * (x * x * (0.044715 * slope) + slope))


@lowering("Swish", since=24, precise=True)
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * t.apply("SIGMOID", x * alpha)


@lowering("SwiGLU", since=28, precise=True)
def swiglu(gate: Tensor, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return swish(gate, alpha=alpha) * x


@lowering("GeGLU", since=29, precise=True)
def geglu(gate: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    return gelu(gate, approximate=approximate) * x


@lowering("Mish", since=18, precise=True)
def mish(x: Tensor) -> Tensor:
    """Compute x tanh(softplus(x)) with a single exponential.

    With e = exp(x), tanh(log(1 + e)) equals e (e + 2) / (e (e + 2) + 2), which rounds to 1 from x =
    20 on.
    """
    grown = t.apply("EXP", t.clamp(x, high=20))
    top = grown * (grown + 2)
    return x * (top / (top + 2))


@lowering("Shrink", since=9, precise=True)
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    if x.is_float:
        return t.where(x < -lambd, x + bias, t.where(x > lambd, x - bias, 0))
    if x.dtype.itemsize > 2:
        raise Unsupported(f"its float attributes need {x.dtype} in fp32, which cannot hold it")
    return t.cast(shrink(t.cast(x, np.float32), bias=bias, lambd=lambd), x.dtype)


@lowering("Softsign", precise=True)
def softsign(x: Tensor) -> Tensor:
    return x / (t.absolute(x) + 1)


@lowering("Softplus", precise=True)
def softplus(x: Tensor) -> Tensor:
    """Compute softplus as relu(x) + log(1 + exp(-|x|)), whose exponential cannot overflow."""
    return relu(x) + t.apply("LOG", t.apply("EXP", -t.absolute(x)) + 1)


@lowering("Affine", precise=True)
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@lowering("ScaledTanh", precise=True)
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return t.apply("TANH", x * beta) * alpha
