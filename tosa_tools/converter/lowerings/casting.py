"""Cast and CastLike."""

from typing import Any

import ml_dtypes
import numpy as np

from tosa_tools.converter import tensors as t
from tosa_tools.converter.loading import numpy_dtype
from tosa_tools.converter.refusal import Unsupported
from tosa_tools.converter.registry import lowering
from tosa_tools.converter.tensors import Tensor
from tosa_tools.spec.types import is_float


@lowering("Cast", since=6)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(x, numpy_dtype(to), saturate, round_mode)


@lowering("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _cast(x, like.dtype, saturate, round_mode)


def _cast(x: Tensor, dtype: np.dtype[Any], saturate: int, round_mode: str) -> Tensor:
    if x.dtype == dtype:
        return x
    if "O" in (x.dtype.kind, dtype.kind):
        raise Unsupported("TOSA has no strings")
    if "e8m0" in dtype.name:  # The one type that round_mode applies to.
        raise Unsupported(f"TOSA 1.0 cannot round {round_mode} to {dtype}")
    if saturate and is_float(dtype) and dtype.itemsize == 1:
        largest = float(ml_dtypes.finfo(dtype).max)
        x = t.clamp(t.cast(x, np.float32), -largest, largest)
    return t.cast(x, dtype)
