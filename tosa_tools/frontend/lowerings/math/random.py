"""Lowers the operators that draw random numbers, to placeholders that no output may depend on."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.reading.loading import numpy_dtype
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.noise import RandomValue
from tosa_tools.spec.types import is_float
from tosa_tools.support.messages import Message, Option

_NOTE = "Only if multiplied by a constant 0, or [made an input](recipes.md#noise)."


def _noise(
    node: Node, like: Tensor | None, shape: Sequence[int], dtype: int | None, fixed: float | None
) -> Tensor:
    """Return the placeholder, or the constant `fixed` if the distribution has no spread."""
    own = np.dtype(np.float32) if like is None else like.dtype
    kind = own if dtype in (None, TensorProto.UNDEFINED) else numpy_dtype(dtype or 0)
    sizes = tuple(shape) if like is None else like.shape
    require(is_float(kind) and min(sizes, default=0) >= 0, "it needs a float type and a shape")
    if fixed is not None or 0 in sizes:
        return t.full(sizes, fixed or 0, kind)
    hint: str = "multiply it by a constant 0"
    if node.result_name:
        hint = Message(
            hint, ", or make it an input with ", Option("from_tensors", [node.result_name])
        )
    diagnostic = node.diagnose(Unsupported("TOSA cannot draw random numbers", hint))
    return t.wrap(RandomValue(t.storage_type(kind), sizes, diagnostic), kind)


@lowering("RandomNormal", "RandomNormalLike", note=_NOTE)
def random_normal(
    node: Node,
    like: Tensor | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return _noise(node, like, shape, dtype, None if scale else mean)


@lowering("RandomUniform", "RandomUniformLike", note=_NOTE)
def random_uniform(
    node: Node,
    like: Tensor | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    return _noise(node, like, shape, dtype, low if low == high else None)
