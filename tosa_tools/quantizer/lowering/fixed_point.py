"""Describes an integer tensor that stands for real numbers."""

from dataclasses import dataclass, field, replace

import numpy as np

from tosa_tools.ir.builder import constant
from tosa_tools.ir.graph import Value
from tosa_tools.ir.quant_params import QuantParams, Range
from tosa_tools.spec.types import Array, DType


@dataclass(frozen=True)
class FixedPoint:
    """real = clip(params.dequantize(value))

    Overflow is unpredictable in TOSA, whatever the data. So each tensor carries a bound on its
    magnitude that holds for any input.
    """

    value: Value
    params: QuantParams  # Each of its channel scales is at most 1.
    max_steps: float  # The bound on |stored - zero_point| * channel scale.
    clip: Range = field(default_factory=Range)  # Left for the next RESCALE, which often implies it.

    @staticmethod
    def of(value: Value, scale: float, max_steps: float, zero_point: int = 0) -> "FixedPoint":
        return FixedPoint(value, QuantParams(value.dtype, scale, zero_point), max_steps)

    @staticmethod
    def full_range(value: Value, params: QuantParams) -> "FixedPoint":
        """Describe a tensor that may hold any integer of its type."""
        max_steps = max(abs(end - params.zero_point) for end in params.dtype.limits)
        return FixedPoint(value, params, max_steps)

    @staticmethod
    def of_constant(data: Array, params: QuantParams) -> "FixedPoint":
        stored = params.quantize(data)
        max_steps = float(np.abs(stored.astype(np.int64) - params.zero_point).max())
        return FixedPoint(constant(stored, params.dtype), params, max_steps)

    def with_value(self, value: Value, max_steps: float | None = None) -> "FixedPoint":
        """Describe another tensor with the same scales, zero point and clip."""
        params = replace(self.params, dtype=value.dtype)
        return FixedPoint(
            value, params, self.max_steps if max_steps is None else max_steps, self.clip
        )

    def without_zero_point(self) -> "FixedPoint":
        """Read the same integers with a zero point of 0."""
        return replace(self, params=replace(self.params, zero_point=0))

    def clipped(self, bounds: Range) -> "FixedPoint":
        return replace(self, clip=self.clip.within(bounds))

    def times(self, factor: float) -> "FixedPoint":
        """Multiply by a positive number, which changes only the scale."""
        clip = Range(*(end * factor for end in self.clip))
        return replace(self, params=replace(self.params, scale=self.scale * factor), clip=clip)

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def scale(self) -> float:
        return self.params.scale

    @property
    def zero_point(self) -> int:
        return self.params.zero_point

    @property
    def bound(self) -> float:
        """Return the largest real magnitude that it can have."""
        return Range.symmetric(self.max_steps * self.scale).within(self.clip).peak

    @property
    def is_plain(self) -> bool:
        """Return whether it has one scale, no pending clip, and a type that can be stored."""
        is_storable = self.dtype is not DType.INT48
        return is_storable and not self.params.channel_scales and self.clip == Range()

    @property
    def is_wide(self) -> bool:
        """Return whether it is plain INT32 without a zero point, as ADD and SUB need it."""
        return self.is_plain and self.dtype is DType.INT32 and not self.zero_point
