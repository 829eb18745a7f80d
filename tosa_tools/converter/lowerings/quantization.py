"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.

With one constant scale they become the draft operators that the quantiser works from. Any other
form is written out as float arithmetic.
"""

from typing import Any

import ml_dtypes
import numpy as np

from tosa_tools.converter import tensors as t
from tosa_tools.converter.loading import numpy_dtype
from tosa_tools.converter.lowerings.arithmetic import round_
from tosa_tools.converter.lowerings.casting import cast_like
from tosa_tools.converter.refusal import Unsupported, require
from tosa_tools.converter.registry import lowering
from tosa_tools.converter.tensors import Tensor
from tosa_tools.spec.types import is_float

MICROSOFT = "com.microsoft"


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, as fp32 that broadcasts against `x`."""
    parameter = t.cast(parameter, np.float32)
    if parameter.size == 1:
        return parameter.reshape()
    axis = x.axis(axis)
    if block_size:
        blocks = t.with_size(x.shape, axis, -(-x.shape[axis] // block_size))
        require(parameter.shape == blocks, f"a blocked scale needs shape {list(blocks)}")
        return t.take(parameter, np.arange(x.shape[axis]) // block_size, axis)
    require(parameter.shape == (x.shape[axis],), f"a scale needs 1 or {x.shape[axis]} entries")
    return parameter.reshape(*t.with_size((1,) * x.rank, axis, -1))


def _single_grid(dtype: np.dtype[Any], scale: Tensor, zero: Tensor) -> dict[str, Any] | None:
    """The attributes of a draft operator, if one constant scale and zero point serve all."""
    if dtype.kind not in "iu" or scale.data is None or zero.data is None:
        return None
    step, point = float(scale.data.flat[0]), int(zero.data.flat[0])
    if not (0 < step < np.inf and (scale.data == step).all() and (zero.data == point).all()):
        return None
    return {"scale": step, "zero_point": point - t.storage_offset(dtype)}


@lowering("QuantizeLinear", domain=MICROSOFT)
@lowering("QuantizeLinear", note="A 2-bit or 4-bit result must be a constant.")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Tensor:
    if zero_point is None:
        zero_point = t.constant(0, numpy_dtype(output_dtype) if output_dtype else np.uint8)
    dtype = zero_point.dtype
    require(
        not output_dtype or numpy_dtype(output_dtype) == dtype, "the zero point has another type"
    )
    if precision and numpy_dtype(precision).itemsize < 4:
        raise Unsupported("precision below float")
    x = t.cast(x, np.float32)
    scale, zero = (_spread(item, x, axis, block_size) for item in (scale, zero_point))
    if is_float(dtype):
        return cast_like(x / scale + zero, zero_point, saturate=saturate)
    if x.data is None and (grid := _single_grid(dtype, scale, zero)):
        return t.elementwise("QUANTIZE", None, [x], dtype=dtype, **grid)
    limits = ml_dtypes.iinfo(dtype)
    return _whole(t.clamp(round_(x / scale) + zero, limits.min, limits.max), dtype)


def _whole(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """A float that holds whole numbers needs no truncation."""
    return t.cast(t.elementwise("CAST", np.asarray, [x], dtype=np.int32), dtype)


@lowering("DequantizeLinear", domain=MICROSOFT)
@lowering("DequantizeLinear", note="A 2-bit or 4-bit input must be a constant.")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = numpy_dtype(output_dtype) if output_dtype else scale.dtype
    given = t.constant(0, np.float32) if zero_point is None else zero_point
    scale, zero = (_spread(item, x, axis, block_size) for item in (scale, given))
    if x.data is None and (grid := _single_grid(x.dtype, scale, zero)):
        return t.cast(t.elementwise("DEQUANTIZE", None, [x], dtype=np.float32, **grid), dtype)
    return t.cast((t.cast(x, np.float32) - zero) * scale, dtype)


def dynamic_steps(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The uint8 codes of `x` on the grid that just spans it, that scale and that zero point.

    All three are floats.
    """
    flat = x.reshape(-1)
    low, high = t.clamp(t.reduce("MIN", flat, [0]), high=0), t.clamp(t.reduce("MAX", flat, [0]), 0)
    scale = t.where(high > low, (high - low) / 255, 1).reshape()

    def nearest(y: Tensor) -> Tensor:
        return t.cast(t.elementwise("CAST", np.rint, [y], dtype=np.int32), np.float32)

    zero = nearest(-low.reshape() / scale)
    return t.clamp(nearest(x / scale) + zero, 0, 255), scale, zero


@lowering("DynamicQuantizeLinear", note="Float arithmetic, so not for integer targets.")
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    steps, scale, zero = dynamic_steps(x)
    return _whole(steps, np.dtype(np.uint8)), scale, _whole(zero, np.dtype(np.uint8))
