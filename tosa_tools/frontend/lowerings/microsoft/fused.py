"""Lowers the fused float operators that onnxruntime's optimiser writes, in com.microsoft."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.math.matrix import gemm
from tosa_tools.frontend.lowerings.nn import activation as functions
from tosa_tools.frontend.lowerings.nn.conv import conv
from tosa_tools.frontend.lowerings.nn.normalization import layer_normalization, rms_normalization
from tosa_tools.frontend.lowerings.nn.windows import Ints
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import MICROSOFT, lowering
from tosa_tools.frontend.tensors import Tensor

_fused = partial(lowering, domain=MICROSOFT)

# Maps each activation to its function and its parameter names, in onnxruntime's order.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Relu": (functions.relu, ()),
    "Tanh": (partial(t.apply, "TANH"), ()),
    "Sigmoid": (partial(t.apply, "SIGMOID"), ()),
    "Softplus": (functions.softplus, ()),
    "Softsign": (functions.softsign, ()),
    "HardSwish": (functions.hard_swish, ()),
    "LeakyRelu": (functions.leaky_relu, ("alpha",)),
    "Elu": (functions.elu, ("alpha",)),
    "ThresholdedRelu": (functions.thresholded_relu, ("alpha",)),
    "HardSigmoid": (functions.hard_sigmoid, ("alpha", "beta")),
    "ScaledTanh": (functions.scaled_tanh, ("alpha", "beta")),
    "Selu": (functions.selu, ("alpha", "gamma")),
    "Clip": (functions.clip_by_attributes, ("min", "max")),
}


def _activation(name: str) -> tuple[Callable[..., Tensor], tuple[str, ...]]:
    if name not in _ACTIVATIONS:
        raise Unsupported(f"the activation '{name}' is not supported")
    return _ACTIVATIONS[name]


@_fused("Gelu", "BiasGelu", "FastGelu", precise=True)
def gelu(node: Node, x: Tensor, bias: Tensor | None = None) -> Tensor:
    approximate = "tanh" if node.op_type == "FastGelu" else "none"
    return functions.gelu(x if bias is None else x + bias, approximate=approximate)


@_fused("QuickGelu", precise=True)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return functions.swish(x, alpha=alpha)


@_fused("FusedConv")
def fused_conv(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Tensor:
    function, names = _activation(activation)
    require(
        len(activation_params) >= len(names), f"{activation} needs {len(names)} activation_params"
    )
    y = conv(
        x,
        w,
        b,
        kernel_shape=kernel_shape,
        strides=strides,
        dilations=dilations,
        pads=pads,
        auto_pad=auto_pad,
        group=group,
    )
    settings = dict(zip(names, activation_params, strict=False))
    return function(y if addend is None else y + addend, **settings)


@_fused("FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    function, names = _activation(activation)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    for name in names:
        require(given.get(name) is not None, f"{activation} needs activation_{name}")
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return function(y, **{name: given[name] for name in names})


@_fused("FusedMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    return (_oriented(a, transA, transBatchA) @ _oriented(b, transB, transBatchB)) * alpha


def _oriented(x: Tensor, transposed: int, rows_first: int) -> Tensor:
    """Apply FusedMatMul's `trans` and `transBatch` attributes to one operand."""
    x = t.move_axis(x, 0, -2) if rows_first else x
    return t.move_axis(x, -1, -2) if transposed and x.rank > 1 else x


def _skip_sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    wide = [t.cast(term, np.float32) for term in (x, skip, bias) if term is not None]
    return sum(wide[1:], wide[0])


@_fused("SkipLayerNormalization")
def skip_layer_normalization(
    node: Node,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor]:
    total = _skip_sum(x, skip, bias)
    y, mean, factor = layer_normalization(node, total, gamma, beta, epsilon=epsilon)
    return t.cast(y, x.dtype), mean, factor, t.cast(total, x.dtype)


@_fused("SkipSimplifiedLayerNormalization", note="The output `mean` is not supported.")
def skip_rms_normalization(
    node: Node,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, None, Tensor, Tensor]:
    total = _skip_sum(x, skip, bias)
    y, factor = rms_normalization(node, total, gamma, epsilon=epsilon)
    return y, None, factor, t.cast(total, x.dtype)
