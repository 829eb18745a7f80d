"""Lowers the experimental operators that ONNX dropped in opset 10, and onnxruntime still runs."""

from collections.abc import Sequence

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.nn.activation import softplus
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor


@lowering("ImageScaler", "Scale", precise=True)
def scale_and_shift(x: Tensor, *, scale: float = 1.0, bias: Sequence[float] = ()) -> Tensor:
    if not bias:
        return x * scale
    require(x.rank == 4 and len(bias) == x.shape[1], "bias needs one entry for each channel")
    return x * scale + t.constant(bias, x.dtype).reshape(-1, 1, 1)


@lowering("Crop")
def crop(x: Tensor, *, border: Sequence[int] = (), scale: Sequence[int] = ()) -> Tensor:
    require(x.rank == 4 and len(border) == 4 and len(scale) in (0, 2), "it needs four borders")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    inside = top + height <= x.shape[2] and left + width <= x.shape[3]
    require(inside and min(*border, height, width) >= 0, "the part to keep is outside the image")
    return t.crop(x, (0, 0, top, left), (*x.shape[:2], height, width))


@lowering("ParametricSoftplus", precise=True)
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return softplus(x * beta) * alpha
