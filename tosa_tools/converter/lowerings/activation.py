"""Activation functions and Clip."""

import math

import numpy as np

from tosa_tools.converter import tensors as t
from tosa_tools.converter.refusal import require
from tosa_tools.converter.registry import lowering
from tosa_tools.converter.tensors import Tensor


@lowering("Relu")
def relu(x: Tensor) -> Tensor:
    return t.clamp(x, 0)


@lowering("Clip", since=6)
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
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    fits = t.broadcast_shape(x.shape, slope.shape) == x.shape
    require(fits, f"a slope of shape {list(slope.shape)} does not broadcast to {list(x.shape)}")
    if x.is_float and slope.data is not None and ((slope.data > 0) & (slope.data <= 1)).all():
        return t.maximum(x, x * slope)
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


@lowering("Softsign", precise=True)
def softsign(x: Tensor) -> Tensor:
    return x / (t.absolute(x) + 1)


@lowering("Softplus", precise=True)
def softplus(x: Tensor) -> Tensor:
    """In the form whose exponential cannot overflow."""
    return relu(x) + t.apply("LOG", t.apply("EXP", -t.absolute(x)) + 1)


@lowering("Affine", precise=True)
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@lowering("ScaledTanh", precise=True)
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return t.apply("TANH", x * beta) * alpha
