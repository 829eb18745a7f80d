"""Emits fixed-point arithmetic. No operator is emitted unless the bounds rule out overflow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from tosa_tools.devices.ethos_u.cheap_forms import ADD_INPUT_FACTORS
from tosa_tools.ir.builder import Builder, constant, filled
from tosa_tools.ir.graph import Value
from tosa_tools.ir.quant_params import INT32_STEPS, QuantParams, Range
from tosa_tools.quantizer.lowering.fixed_point import FixedPoint
from tosa_tools.quantizer.params import params_covering, power_of_two_above
from tosa_tools.spec.types import Array, DType

_MAX_RESCALED = (1 << 29) - 2  # RESCALE requires about this of its result before saturation.
_MAX_SUM = (1 << 31) - 64
_RATIO_ERROR = 1 / 4  # Of the coarser operand's step, at the end of the range.
_CHANNEL_BITS = 20  # Of a multiplier, so that a MUL with one shift for all channels can apply it.


def _multipliers(ratios: Array, bits: int) -> tuple[Array, Array]:
    """Write each ratio as a multiplier of so many bits, and a right shift."""
    shifts = np.minimum(bits - np.frexp(ratios)[1], 62)
    multipliers = np.minimum(np.rint(np.ldexp(ratios, shifts)), (1 << bits) - 1)
    if (multipliers == multipliers[0]).all() and (shifts == shifts[0]).all():
        return multipliers[:1], shifts[:1]
    return multipliers, shifts


def _channel_scales(x: FixedPoint) -> Array:
    return np.array(x.params.channel_scales or [1.0])


def _with_simple_ratio(a: FixedPoint, b: FixedPoint) -> tuple[FixedPoint, FixedPoint]:
    """Round the scales' ratio to that of two INT8 weights, so that a filter can do the sum."""
    fine, coarse = sorted((a, b), key=lambda x: x.scale)
    ratio = Fraction(fine.scale / coarse.scale).limit_denominator(DType.INT8.limits[1])
    scale = coarse.scale * ratio
    if not ratio or abs(scale - fine.scale) * fine.max_steps > coarse.scale * _RATIO_ERROR:
        return a, b
    moved = fine.times(scale / fine.scale)
    return (moved, b) if fine is a else (a, moved)


@dataclass(frozen=True)
class Arithmetic:
    builder: Builder
    is_exact: bool  # Whether to spend operators to keep a quantised model within one step.

    def with_scalar(self, kind: str, value: Value, number: float) -> Value:
        return self.builder.emit(kind, value, filled(int(number), DType.INT32, value.rank))

    def is_narrow(self, x: FixedPoint) -> bool:
        """Return whether `x` has 8 or 16 bits, and a CLAMP can apply its pending clip."""
        if x.dtype.bits > 16:
            return False
        if x.is_plain:
            return True
        ends = np.array(x.params.range.within(x.clip))
        error = np.abs(x.params.dequantize(x.params.quantize(ends)) - ends).max()
        return bool(error <= (min(x.scale, x.bound) / 1000 if self.is_exact else x.bound / 256))

    def requantize(self, x: FixedPoint, params: QuantParams) -> FixedPoint:
        """Round to the nearest step of other parameters, and saturate."""
        if x.value.data is not None:
            real = np.clip(x.params.dequantize(x.value.data), *x.clip)
            return FixedPoint.of_constant(real, params)
        if params.zero_point and params.dtype is not DType.INT8:
            return self._requantize_with_offset(x, params)
        unclipped = replace(x, clip=Range())
        result = (
            unclipped if unclipped.is_plain and x.params == params else self._rescale(x, params)
        )
        low, high = (int(params.quantize(end)) for end in x.clip)
        return self._clamp(result, low, high)

    def _requantize_with_offset(self, x: FixedPoint, params: QuantParams) -> FixedPoint:
        """Add the zero point with ADD, since RESCALE has one only for INT8."""
        steps = self.requantize(x, QuantParams(DType.INT32, params.scale))
        if (max_steps := steps.max_steps + abs(params.zero_point)) > _MAX_SUM:
            steps, max_steps = self._saturate(steps, INT32_STEPS / 2), INT32_STEPS
        moved = FixedPoint.of(self.with_scalar("ADD", steps.value, params.zero_point), 1, max_steps)
        return FixedPoint.full_range(
            self.requantize(moved, QuantParams(params.dtype, 1)).value, params
        )

    def _rescale(self, x: FixedPoint, params: QuantParams) -> FixedPoint:
        if x.zero_point and x.dtype is not DType.INT8:
            x = self._subtract_zero_point(x)
        always_fits = x.scale / params.scale <= ADD_INPUT_FACTORS.get(x.dtype, 0)
        too_far = not always_fits and x.max_steps * x.scale / params.scale > _MAX_RESCALED
        if x.dtype is DType.INT48 and (too_far or self.is_exact or x.scale > 4096 * params.scale):
            x = self._from_int48(x)
        if too_far:
            x = self._saturate(x, _MAX_RESCALED * params.scale / x.scale)
        # A larger ratio has no shift, and saturates from the first step on, as this one does.
        ratios = (x.scale / params.scale * _channel_scales(x)).clip(max=INT32_STEPS)
        if ratios.size > 1 and params.dtype.bits <= 16 and not self.is_exact:
            fractions, exponents = np.frexp(ratios)
            ratios = np.ldexp(
                np.rint(np.ldexp(fractions, _CHANNEL_BITS)), exponents - _CHANNEL_BITS
            )
        factors = _multipliers(ratios, 15 if x.dtype is DType.INT48 else 31)
        points = x.zero_point, params.zero_point
        result = FixedPoint.full_range(
            self.builder.rescale(x.value, params.dtype, *factors, points), params
        )
        max_steps = x.max_steps * x.scale / params.scale * 1.0001 + 1
        return replace(result, max_steps=min(result.max_steps, max_steps))

    def _subtract_zero_point(self, x: FixedPoint) -> FixedPoint:
        """Convert to INT32 with a zero point of 0."""
        value = self.builder.cast(x.value, DType.INT32)
        value = self.with_scalar("SUB", value, x.zero_point) if x.zero_point else value
        return x.with_value(value).without_zero_point()

    def _from_int48(self, x: FixedPoint) -> FixedPoint:
        """Shift INT48 down to INT32. Its RESCALE has 15 bits, in which a power of two is exact."""
        drop = max(1.0, power_of_two_above(x.max_steps / INT32_STEPS))
        factors = 2.0 ** np.ceil(np.log2(_channel_scales(x)))
        value = self.builder.rescale(x.value, DType.INT32, *_multipliers(factors / drop, 15))
        rest = tuple((_channel_scales(x) / factors).tolist()) if x.params.channel_scales else ()
        return FixedPoint(
            value, QuantParams(DType.INT32, x.scale * drop, 0, rest), x.max_steps / drop + 1
        )

    def _saturate(self, x: FixedPoint, max_steps: float) -> FixedPoint:
        """Limit the magnitude to `max_steps`, in INT32 without a zero point."""
        x = self._subtract_zero_point(x)
        most = np.floor(np.clip(max_steps / _channel_scales(x), 1, 2**31 - 1))
        most = np.reshape(most, (1,) * (x.value.rank - 1) + (-1,) * bool(x.value.rank))
        value = self.builder.emit("MAXIMUM", x.value, constant(-most, DType.INT32))
        value = self.builder.emit("MINIMUM", value, constant(most, DType.INT32))
        return x.with_value(value, max(max_steps, 1))

    def _clamp(self, x: FixedPoint, low: int, high: int) -> FixedPoint:
        lowest, highest = x.dtype.limits
        raises = low > max(lowest, x.zero_point - x.max_steps)
        lowers = high < min(highest, x.zero_point + x.max_steps)
        if not (raises or lowers):
            return x
        if x.dtype is DType.INT32:
            value = self.with_scalar("MAXIMUM", x.value, low) if raises else x.value
            value = self.with_scalar("MINIMUM", value, high) if lowers else value
        else:
            value = self.builder.clamp(x.value, low, high)
        ends = Range.symmetric(x.max_steps).within(Range(low - x.zero_point, high - x.zero_point))
        return x.with_value(value, ends.peak)

    def widen(self, x: FixedPoint) -> FixedPoint:
        """Convert to plain INT32 without a zero point, with no loss that matters."""
        if x.is_wide:
            return x
        if not self.is_narrow(x) and (x.max_steps > INT32_STEPS or not x.is_plain):
            return self.requantize(x, params_covering(Range(0, x.bound), DType.INT32))
        return self.requantize(x, QuantParams(DType.INT32, x.scale))

    def align(self, operands: Sequence[FixedPoint], bound: float) -> list[FixedPoint]:
        """Convert all operands to INT32 at one scale, at which a result up to `bound` fits."""
        scale = (bound or 1) / INT32_STEPS
        for x in operands:  # One that is wide, and fine enough, spares its RESCALE.
            room = bound / x.scale
            if x.is_wide and x.value.data is None and INT32_STEPS / 16 <= room <= _MAX_RESCALED:
                scale = x.scale
        return [self.requantize(x, QuantParams(DType.INT32, scale)) for x in operands]

    def sum_of(self, parts: Sequence[FixedPoint]) -> FixedPoint:
        """Add up any number of tensors, with one RESCALE for each."""
        if len(parts) <= 2:
            return self.add("ADD", *parts) if parts[1:] else parts[0]
        total, *rest = self.align(parts, sum(part.bound for part in parts))
        for part in rest:
            value = self.builder.emit("ADD", total.value, part.value)
            total = total.with_value(value, total.max_steps + part.max_steps)
        return total

    def add(self, kind: str, a: FixedPoint, b: FixedPoint) -> FixedPoint:
        """Emit ADD or SUB."""
        if a.dtype in ADD_INPUT_FACTORS and b.dtype in ADD_INPUT_FACTORS:
            a, b = self._align_narrow(a, b)
        else:
            a, b = self.align([a, b], a.bound + b.bound)
        return a.with_value(self.builder.emit(kind, a.value, b.value), a.max_steps + b.max_steps)

    def _align_narrow(self, a: FixedPoint, b: FixedPoint) -> list[FixedPoint]:
        """Align two tensors of 8 or 16 bits in the form that an NPU adds in one operation."""
        if not all(
            self.is_narrow(x) and (x.dtype is DType.INT8 or not x.zero_point) for x in (a, b)
        ):
            return self.align([a, b], a.bound + b.bound)
        dtype = a.dtype if a.dtype is b.dtype else DType.INT16
        a, b = (
            self.requantize(x, x.params if x.dtype is dtype else QuantParams(dtype, x.scale))
            for x in (a, b)
        )
        if dtype is DType.INT8 and not self.is_exact:
            a, b = _with_simple_ratio(a, b)
        if math.isclose(a.scale, b.scale, rel_tol=2.0**-28):
            scale, b = a.scale, replace(b, params=replace(b.params, scale=a.scale))
        else:
            scale = max(a.scale, b.scale) / ADD_INPUT_FACTORS[dtype]
        # Even a constant gets its RESCALE, since both inputs must arrive in the same type.
        return [self._rescale(x, QuantParams(DType.INT32, scale)) for x in (a, b)]

    def widen_for_negation(self, x: FixedPoint) -> FixedPoint:
        """Convert to INT32, excluding INT32_MIN so that negation cannot overflow."""
        return self.widen(x) if x.max_steps < _MAX_SUM else self.align([x], x.bound)[0]

    def negate(self, x: FixedPoint) -> FixedPoint:
        x = self.widen_for_negation(x)
        return x.with_value(self.builder.emit("SUB", filled(0, DType.INT32, x.value.rank), x.value))

    def multiply(self, a: FixedPoint, b: FixedPoint) -> FixedPoint:
        narrow = all(x.is_plain and x.dtype.bits <= 16 and x.max_steps <= 32768 for x in (a, b))
        if not narrow:
            a, b = self.widen(a), self.widen(b)
        elif a.dtype is not b.dtype or a.zero_point or b.zero_point:
            a, b = (self.requantize(x, QuantParams(DType.INT16, x.scale)) for x in (a, b))
        max_steps = max(a.max_steps * b.max_steps, 1)
        shift = 0 if narrow else max(0, math.ceil(math.log2(max_steps / INT32_STEPS)))
        value = self.builder.multiply(a.value, b.value, shift)
        return FixedPoint.of(value, a.scale * b.scale * 2.0**shift, max_steps / 2.0**shift + 1)

    def reduce_sum(self, x: FixedPoint, axis: int) -> FixedPoint:
        count = x.value.shape[axis]
        if not x.is_plain or x.max_steps * count > _MAX_SUM:
            x = self.requantize(x, QuantParams(DType.INT32, (x.bound or 1) * count / INT32_STEPS))
        x = self.widen(x)
        return x.with_value(
            self.builder.emit("REDUCE_SUM", x.value, axis=axis), x.max_steps * count
        )
