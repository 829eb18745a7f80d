"""Lowers QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.

With one constant scale they become QUANTIZE and DEQUANTIZE, which the quantiser works from. Any
other form is written out as float arithmetic.
"""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.math.casting import cast_like
from tosa_tools.frontend.lowerings.quantized.blocks import scale_blocks
from tosa_tools.frontend.reading.loading import numpy_dtype
from tosa_tools.frontend.registry import MICROSOFT, lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.weights import Load
from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.spec.types import is_float


def _check_finite(parameter: Tensor) -> None:
    if parameter.data is not None and not np.isfinite(parameter.data.astype(np.float32)).all():
        raise Unsupported("a scale is not finite, as happens when calibration meets an infinity")


def _check_blocks(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> None:
    blocks = t.with_size(x.shape, axis, -(-x.shape[axis] // block_size))
    fits = parameter.size == 1 or parameter.shape == blocks
    require(fits, f"a blocked scale needs shape {list(blocks)}")


def _broadcastable(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Return a scale or zero point as an fp32 tensor that broadcasts against `x`."""
    parameter = t.cast(parameter, np.float32)
    _check_finite(parameter)
    if parameter.size == 1:
        return parameter.reshape()
    axis = x.axis(axis)
    if block_size:
        _check_blocks(parameter, x, axis, block_size)
        t.check_folded((x.shape[axis],))
        return t.take(parameter, np.arange(x.shape[axis]) // block_size, axis)
    require(parameter.shape == (x.shape[axis],), f"a scale needs 1 or {x.shape[axis]} entries")
    return parameter.reshape(*t.with_size((1,) * x.rank, axis, -1))


def _per_tensor(dtype: np.dtype[Any], scale: Tensor, zero: Tensor) -> QuantParams | None:
    """Return the parameters, if one constant scale and zero point serve the whole tensor."""
    if dtype.kind not in "iu" or scale.data is None or zero.data is None:
        return None
    step, point = float(scale.data.flat[0]), int(zero.data.flat[0])
    if not (0 < step < np.inf and (scale.data == step).all() and (zero.data == point).all()):
        return None
    return QuantParams(t.storage_type(dtype), step, point - t.storage_offset(dtype))


@lowering("QuantizeLinear", domain=MICROSOFT)
@lowering("QuantizeLinear", note="A 2-bit or 4-bit result must be a constant.")
@t.annotated(Annotation.QUANTIZES)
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
    scale, zero = (_broadcastable(item, x, axis, block_size) for item in (scale, zero_point))
    if is_float(dtype):
        return cast_like(x / scale + zero, zero_point, saturate=saturate)
    if x.data is None and (params := _per_tensor(dtype, scale, zero)):
        return t.elementwise("QUANTIZE", None, [x], dtype=dtype, params=params)
    return _add_zero_point(_nearest(x / scale), zero, dtype)


def _nearest(x: Tensor) -> Tensor:
    """Round to the nearest whole number, with ties to even.

    At run time a CAST to int32 does this. It saturates, but only far outside any quantised range.
    """
    if x.data is not None:
        return t.constant(np.rint(x.data))
    return t.cast(t.elementwise("CAST", None, [x], dtype=np.int32), np.float32)


def _add_zero_point(steps: Tensor, zero: Tensor, dtype: DTypeLike) -> Tensor:
    """Add the zero point to rounded values, and saturate to `dtype`.

    Both operands are floats that hold whole numbers.
    """
    if steps.data is not None and zero.data is not None:
        limits = ml_dtypes.iinfo(dtype)
        return t.constant(np.clip(steps.data + zero.data, limits.min, limits.max), dtype)
    stored = steps + (zero - t.storage_offset(np.dtype(dtype)))
    return t.elementwise("CAST", None, [stored], dtype=dtype)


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
    if x.dtype.itemsize < 4 and all(item.data is not None for item in (x, scale, given)):
        return _weights(x, scale, given, axis, block_size, dtype)
    scale, zero = (_broadcastable(item, x, axis, block_size) for item in (scale, given))
    if x.data is None and (params := _per_tensor(x.dtype, scale, zero)):
        return t.cast(
            t.elementwise("DEQUANTIZE", None, [x], dtype=np.float32, params=params), dtype
        )
    return t.cast((t.cast(x, np.float32) - zero) * scale, dtype)


def _weights(
    x: Tensor, scale: Tensor, zero: Tensor, axis: int, block_size: int, dtype: DTypeLike
) -> Tensor:
    """Dequantise a constant, in a form that can stay at its stored size."""
    is_blocked = bool(block_size) and scale.size > 1
    if not is_blocked:
        scale, zero = (_broadcastable(item, x, axis, 0) for item in (scale, zero))
    else:
        axis = x.axis(axis)
        for parameter in (scale, zero):
            _check_finite(parameter)
            _check_blocks(parameter, x, axis, block_size)

    def formula(load: Load) -> Tensor:
        if is_blocked:
            return t.cast(scale_blocks(load(x), load(scale), load(zero), axis, block_size), dtype)
        return t.cast((load(x) - load(zero)) * load(scale), dtype)

    by_rows = not is_blocked or axis > 0
    return t.stored(dtype, x.shape, formula, is_blocked=is_blocked, by_rows=by_rows)


@lowering("DynamicQuantizeLinear", note="Integer targets need calibration.")
@t.annotated(Annotation.DYNAMIC_SCALE)
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # Axis by axis, because flattening would tie `x` to ONNX's layout.
    low = t.clamp(t.reduce("MIN", x, range(x.rank)), high=0)
    high = t.clamp(t.reduce("MAX", x, range(x.rank)), 0)
    scale = t.where(high > low, (high - low) / 255, 1)
    zero = _nearest(-low / scale)
    zero_point = _add_zero_point(t.constant(0, np.float32), zero, np.uint8)
    return (
        _add_zero_point(_nearest(x / scale), zero, np.uint8),
        scale.reshape(),
        zero_point.reshape(),
    )
