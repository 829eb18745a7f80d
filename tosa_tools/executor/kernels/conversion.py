"""Implements CAST and RESCALE, and the QUANTIZE and DEQUANTIZE of a working graph."""

import numpy as np

from tosa_tools.executor.kernels.common import PIECE, clip, in_pieces, integer, require_fit
from tosa_tools.executor.kernels.registry import Kernel, kernel, unpredictable
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array, DType

# Longer multipliers are widened anew on each run, because many operators may share one constant.
_MOST_KEPT_CHANNELS = 1024


def _piecewise_scratch(operator: Operator) -> int:
    """Estimate the scratch bytes: a copy of a strided input, and one piece at a time."""
    source = operator.inputs[0]
    return source.size * source.dtype.numpy.itemsize + 32 * min(source.size, PIECE)


def _to_integer(x: Array, dtype: DType, zero_point: int = 0) -> Array:
    """Round half to even and saturate. INT32 uses fp64, because fp32 cannot hold its limits."""
    rounded: Array = x.astype(np.float64 if dtype is DType.INT32 else np.float32)
    if np.isnan(rounded.min()):
        raise unpredictable(f"an input is NaN, which has no value in {dtype}")
    np.rint(rounded, out=rounded)
    if zero_point:
        rounded += zero_point
    return clip(rounded, *dtype.limits)


def _round_to_8_bits(x: Array) -> Array:
    """Round to the precision of bf16 in one step, since going through fp32 would round twice."""
    fraction, exponent = np.frexp(x.astype(np.float64))
    rounded: Array = np.ldexp(np.rint(fraction * 256), exponent - 8)
    return rounded


@kernel("CAST", scratch=_piecewise_scratch)
def _cast(operator: Operator) -> Kernel:
    source, result = operator.inputs[0].dtype, operator.output.dtype
    held = result.numpy
    if source.is_float and result.is_integer:
        return in_pieces(lambda x: _to_integer(x, result), held)
    if source is DType.INT32 and result is DType.BF16:
        return in_pieces(_round_to_8_bits, held)
    if result.is_float and DType.FP32 not in (source, result):
        return in_pieces(lambda x: x.astype(np.float32), held)
    return lambda x: x.astype(held)


@kernel("QUANTIZE", scratch=_piecewise_scratch)
def _quantize(operator: Operator) -> Kernel:
    scale, dtype = np.float32(operator.quant_params.scale), operator.output.dtype
    zero_point = operator.quant_params.zero_point
    return in_pieces(lambda x: _to_integer(x / scale, dtype, zero_point), dtype.numpy)


@kernel("DEQUANTIZE", scratch=_piecewise_scratch)
def _dequantize(operator: Operator) -> Kernel:
    scale = np.float32(operator.quant_params.scale)
    zero_point = np.int64(operator.quant_params.zero_point)
    return in_pieces(lambda x: (x - zero_point).astype(np.float32) * scale, np.dtype(np.float32))


def _zero_point_and_limits(operator: Operator, index: int, unsigned: bool) -> tuple[int, int, int]:
    """Return the zero point and the lowest and highest value of a RESCALE's input or output."""
    dtype, zero_point = operator.inputs[index].dtype, integer(operator, index)
    if unsigned:
        return zero_point % (1 << dtype.bits), 0, (1 << dtype.bits) - 1
    return zero_point, *dtype.limits


class _Rescale:
    """Computes a RESCALE. INEXACT_ROUND runs as SINGLE_ROUND, which the specification allows."""

    def __init__(self, operator: Operator) -> None:
        attributes = operator.attributes
        self.unsigned = attributes["input_unsigned"]
        self.input_zp, lowest, highest = _zero_point_and_limits(operator, 3, self.unsigned)
        self.output_zp, *self.limits = _zero_point_and_limits(
            operator, 4, attributes["output_unsigned"]
        )
        multiplier, shift = (operator.setting(index).astype(np.int64) for index in (1, 2))
        if len(shift) > 1 and (shift == shift[0]).all():
            shift = shift[:1]
        self.multiplier, self.shift = multiplier.squeeze(), shift.squeeze()
        self.half = np.int64(1) << (self.shift - 1)
        self.offset = self.half - self.input_zp * self.multiplier
        self.second_round = None
        if attributes["rounding_mode"] == "DOUBLE_ROUND" and shift.max() > 31:
            self.second_round = np.where(self.shift > 31, np.int64(1 << 31), 0)
            self.offset = self.offset - self.second_round // 2
        # Only the checks that some value of the input's type could fail are made.
        bound = max(self.input_zp - lowest, highest - self.input_zp + 1)
        self.least_half = 1 << (int(shift.min()) - 1)
        self.checks_input = attributes["scale32"] and bound > self.least_half
        largest = bound * int(multiplier.max()) // (2 * self.least_half) + 1
        self.may_overflow = largest + abs(self.output_zp) >= 1 << 31 and not attributes["scale32"]
        self.clips = operator.output.dtype is not DType.INT32

    def __call__(self, x: Array) -> Array:
        if self.unsigned:
            x = x.view(f"u{x.itemsize}")
        if self.checks_input:
            self._require_range(x)
        result = x.astype(np.int64)
        result *= self.multiplier
        result += self.offset
        if self.second_round is not None:
            result += (x >= self.input_zp) * self.second_round
        result >>= self.shift
        if self.may_overflow:
            require_fit(result, DType.INT32, "a scaled value")
            require_fit(result + self.output_zp, DType.INT32, "a scaled value plus output_zp")
        result = result.astype(np.int32)
        if self.output_zp:
            result += self.output_zp
        return clip(result, *self.limits) if self.clips else result

    def _require_range(self, x: Array) -> None:
        lowest, highest = int(x.min()) - self.input_zp, int(x.max()) - self.input_zp
        if -self.least_half <= lowest and highest < self.least_half:
            return
        value = x.astype(np.int64) - self.input_zp
        if (outside := (value < -self.half) | (value >= self.half)).any():
            shift = int(np.broadcast_to(self.shift, x.shape)[outside][0])
            raise unpredictable(
                f"an input less its zero point is {value[outside][0]}, but a shift of {shift} "
                f"needs it to be from {-1 << shift - 1} to {(1 << shift - 1) - 1}"
            )


@kernel("RESCALE", scratch=_piecewise_scratch)
def _rescale(operator: Operator) -> Kernel:
    held, channels = operator.output.dtype.numpy, operator.inputs[1].size
    if channels > _MOST_KEPT_CHANNELS:
        return lambda x: in_pieces(_Rescale(operator), held, channels)(x)
    return in_pieces(_Rescale(operator), held, channels)
