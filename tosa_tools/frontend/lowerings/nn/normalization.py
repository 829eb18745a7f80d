"""Lowers the normalisation operators."""

from collections.abc import Iterable, Sequence
from math import prod

import numpy as np
from onnx import TensorProto

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.math.powers import power
from tosa_tools.frontend.lowerings.nn.pool import average_pool
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor

_STASH = "Statistics are computed in fp32; another `stash_type` gives a warning."


def _by_channel(values: Tensor, x: Tensor, what: str) -> Tensor:
    channels = x.shape[1] if x.rank > 1 else 1
    require(values.size == channels, f"{what} needs {channels} entries")
    return values.reshape(channels, *(1,) * (x.rank - 2))


def _in_fp32(x: Tensor) -> Tensor:
    require(x.is_float, f"it cannot take {x.dtype}")
    return t.cast(x, np.float32) if x.dtype.itemsize < 4 else x


def _centered(x: Tensor, axes: Iterable[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return `x` minus its mean, the mean, and the variance.

    The variance is computed from the deviations, which avoids cancellation.
    """
    axes = list(axes)
    mean = t.mean(x, axes)
    deviation = x - mean
    return deviation, mean, t.mean(deviation * deviation, axes)


def _affine(x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    result = x * t.cast(scale, x.dtype)
    result = result if bias is None else result + t.cast(bias, x.dtype)
    require(result.shape == x.shape, f"the scale and bias must broadcast to {list(x.shape)}")
    return result


@lowering("BatchNormalization", since=7)
def batch_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    if training_mode or (node.opset < 14 and any(map(node.wants, range(1, 5)))):
        raise Unsupported("it is in training mode", "export the model for inference")
    given = {"scale": scale, "B": bias, "mean": mean, "var": variance}
    exact = np.float64 if all(each.data is not None for each in given.values()) else np.float32
    scale, bias, mean, variance = (
        t.cast(_by_channel(each, x, name) if spatial else each.reshape(*x.shape[1:]), exact)
        for name, each in given.items()
    )
    factor = scale * t.apply("RSQRT", variance + epsilon)
    # In fp16, the product and the shift could each overflow, or cancel.
    return t.cast(_affine(_in_fp32(x), factor, bias - mean * factor), x.dtype)


@lowering("InstanceNormalization", precise=True)
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    deviation, _, variance = _centered(x, range(2, x.rank))
    factor = t.apply("RSQRT", variance + epsilon) * _by_channel(scale, x, "scale")
    return deviation * factor + _by_channel(bias, x, "B")


@lowering("GroupNormalization", since=18, precise=True, note=_STASH)
def group_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    require(num_groups > 0 and x.shape[1] % num_groups == 0, "num_groups must divide the channels")
    node.warn_unless_fp32("stash_type", stash_type)
    members = x.shape[1] // num_groups

    def group_mean(values: Tensor) -> Tensor:
        """Return the mean of each group, repeated for each of its channels.

        Only the per-channel sums are regrouped, so the large tensor keeps its layout.
        """
        sums = t.reduce("SUM", values, range(2, x.rank))
        totals = t.reduce("SUM", sums.reshape(x.shape[0], num_groups, members), [2])
        means = totals / (members * prod(x.shape[2:]))
        return t.tile(means, (1, 1, members)).reshape(*sums.shape)

    if node.opset < 21:  # Then there is one scale and one bias for each group.
        scale, bias = (t.tile(each.reshape(num_groups, 1), (1, members)) for each in (scale, bias))
    deviation = x - group_mean(x)
    factor = t.apply("RSQRT", group_mean(deviation * deviation) + epsilon)
    return deviation * (factor * _by_channel(scale, x, "scale")) + _by_channel(bias, x, "bias")


@lowering("LayerNormalization", note=_STASH)
def layer_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    node.warn_unless_fp32("stash_type", stash_type)
    deviation, mean, variance = _centered(_in_fp32(x), range(x.axis(axis), x.rank))
    factor = t.apply("RSQRT", variance + epsilon)
    y = t.cast(_affine(deviation * factor, scale, bias), x.dtype)
    if stash_type != TensorProto.FLOAT and (node.wants(1) or node.wants(2)):
        raise Unsupported("the outputs Mean and InvStdDev need a stash_type of float")
    return y, t.cast(mean, np.float32), t.cast(factor, np.float32)


@lowering("RMSNormalization", "SimplifiedLayerNormalization", note=_STASH)
def rms_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor]:
    node.warn_unless_fp32("stash_type", stash_type)
    wide = _in_fp32(x)
    factor = t.apply("RSQRT", t.mean(wide * wide, range(x.axis(axis), x.rank)) + epsilon)
    return t.cast(_affine(wide * factor, scale, None), scale.dtype), factor


@lowering("LpNormalization", precise=True)
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    require(p in (1, 2), "p must be 1 or 2")
    total = t.reduce("SUM", t.absolute(x) if p == 1 else x * x, [axis])
    return x * t.where(t.equal(total, 0), 0, power(total, -1 / p))


@lowering("MeanVarianceNormalization", since=9, precise=True)
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    deviation, _, variance = _centered(x, axes or range(x.rank))
    return deviation / (t.sqrt(variance) + epsilon)


@lowering("LRN", precise=True)
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    require(x.rank >= 2 and size > 0, "it needs channels and a positive size")
    last = t.move_axis(x, 1, -1)
    # Each position is a batch of its own, and the pool slides along its channels.
    rows = (last * last).reshape(-1, 1, x.shape[1])
    pads = (size - 1) // 2, size // 2
    means = average_pool(rows, kernel_shape=[size], pads=pads, count_include_pad=1)
    base = means.reshape(*last.shape) * alpha + bias
    return t.move_axis(last * power(base, -beta, signed=min(alpha, bias) < 0), -1, 1)
