"""An integer tensor that stands for real numbers, and the arithmetic that changes its scale.

Overflow is unpredictable in TOSA, whatever the data. So each tensor carries `reach`, a bound that
holds for any input, and no operator is emitted unless the bounds prove that it cannot overflow.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tosa_tools.ir.builder import Builder, constant, filled
from tosa_tools.ir.graph import Value
from tosa_tools.quantizer.grids import WIDE_REACH, Grid, Range, power_of_two_above
from tosa_tools.spec.types import Array, DType

_RESCALE_REACH = (1 << 29) - 2  # RESCALE requires about this of its result before saturation.
_SUM_REACH = (1 << 31) - 64


@dataclass(frozen=True)
class Fixed:
    """real = clip((stored - zero_point) * scale * channels)"""

    value: Value
    scale: float
    reach: float  # The most that |stored - zero_point| * channels can be.
    zero_point: int = 0
    channels: Array | None = None  # A factor up to 1 for each position of the last axis.
    clip: Range = field(default_factory=Range)  # Left for the next RESCALE, which often implies it.

    @staticmethod
    def on(value: Value, grid: Grid) -> "Fixed":
        reach = max(abs(end - grid.zero_point) for end in grid.dtype.limits)
        return Fixed(value, grid.scale, reach, grid.zero_point)

    @staticmethod
    def of_constant(data: Array, grid: Grid) -> "Fixed":
        stored = grid.store(data)
        reach = float(np.abs(stored.astype(np.int64) - grid.zero_point).max())
        return Fixed(constant(stored, grid.dtype), grid.scale, reach, grid.zero_point)

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def grid(self) -> Grid:
        return Grid(self.dtype, self.scale, self.zero_point)

    @property
    def bound(self) -> float:
        """The largest real magnitude that it can have."""
        most = self.reach * self.scale
        return Range(-most, most).within(self.clip).peak

    @property
    def is_plain(self) -> bool:
        """Whether operators that only move elements can take it as it is."""
        return self.channels is None and self.clip == Range() and self.dtype is not DType.INT48

    @property
    def is_wide(self) -> bool:
        return self.is_plain and self.dtype is DType.INT32 and not self.zero_point


def _multipliers(ratios: Array, bits: int) -> tuple[Array, Array]:
    shifts = np.minimum(bits - np.frexp(ratios)[1], 62)
    multipliers = np.minimum(np.rint(np.ldexp(ratios, shifts)), (1 << bits) - 1)
    if (multipliers == multipliers[0]).all() and (shifts == shifts[0]).all():
        return multipliers[:1], shifts[:1]
    return multipliers, shifts


class Arithmetic(Builder):
    """`exact` spends operators to keep a quantised model's results within one step."""

    exact = False

    def scalar(self, kind: str, value: Value, number: float) -> Value:
        return self.emit(kind, value, filled(int(number), DType.INT32, value.rank))

    def is_narrow(self, x: Fixed) -> bool:
        """Of 8 or 16 bits, on a grid that also has the ends to which it is yet to be clipped."""
        if x.dtype.bits > 16:
            return False
        if x.is_plain:
            return True
        ends = np.array(x.grid.range.within(x.clip))
        error = np.abs(x.grid.read(x.grid.store(ends)) - ends).max()
        return bool(error <= (min(x.scale, x.bound) / 1000 if self.exact else x.bound / 256))

    def to_grid(self, x: Fixed, grid: Grid) -> Fixed:
        """Rounds to the nearest step, and saturates."""
        if x.value.data is not None:
            return Fixed.of_constant(np.clip(x.grid.read(x.value.data), *x.clip), grid)
        if grid.zero_point and grid.dtype is not DType.INT8:  # RESCALE has no such zero point.
            steps = self.to_grid(x, Grid(DType.INT32, grid.scale))
            if (reach := steps.reach + abs(grid.zero_point)) > _SUM_REACH:
                steps, reach = self._bounded(steps, WIDE_REACH / 2), WIDE_REACH
            moved = Fixed(self.scalar("ADD", steps.value, grid.zero_point), 1, reach)
            return Fixed.on(self.to_grid(moved, Grid(grid.dtype, 1)).value, grid)
        unclipped = replace(x, clip=Range())
        result = unclipped if unclipped.is_plain and x.grid == grid else self._rescaled(x, grid)
        low, high = (int(grid.store(end)) for end in x.clip)
        return self._clamped(result, low, high)

    def _rescaled(self, x: Fixed, grid: Grid) -> Fixed:
        if x.zero_point and x.dtype is not DType.INT8:
            centred = self.scalar("SUB", self.cast(x.value, DType.INT32), x.zero_point)
            x = replace(x, value=centred, zero_point=0)
        too_far = x.reach * x.scale / grid.scale > _RESCALE_REACH
        if x.dtype is DType.INT48 and (too_far or self.exact or x.scale > 4096 * grid.scale):
            x = self._from_int48(x)
        if too_far:
            x = self._bounded(x, _RESCALE_REACH * grid.scale / x.scale)
        ratios = np.atleast_1d(x.scale / grid.scale * (1 if x.channels is None else x.channels))
        # A larger ratio has no shift, and saturates from the first step on, as this one does.
        factors = _multipliers(ratios.clip(max=WIDE_REACH), 15 if x.dtype is DType.INT48 else 31)
        value = self.rescale(x.value, grid.dtype, *factors, (x.zero_point, grid.zero_point))
        full = Fixed.on(value, grid)
        return replace(full, reach=min(full.reach, x.reach * x.scale / grid.scale * 1.0001 + 1))

    def _from_int48(self, x: Fixed) -> Fixed:
        """Its RESCALE has a multiplier of only 15 bits, but a power of two is exact in that."""
        drop = max(1.0, power_of_two_above(x.reach / WIDE_REACH))
        factors = np.ones(1) if x.channels is None else 2.0 ** np.ceil(np.log2(x.channels))
        value = self.rescale(x.value, DType.INT32, *_multipliers(factors / drop, 15))
        rest = None if x.channels is None else x.channels / factors
        return Fixed(value, x.scale * drop, x.reach / drop + 1, channels=rest)

    def _bounded(self, x: Fixed, reach: float) -> Fixed:
        """Saturated at `reach`, in INT32 without a zero point."""
        value = self.cast(x.value, DType.INT32)
        value = self.scalar("SUB", value, x.zero_point) if x.zero_point else value
        most = np.clip(reach / (1 if x.channels is None else x.channels), 1, 2**31 - 1)
        most = np.reshape(most, (1,) * (value.rank - 1) + (-1,) * bool(value.rank))
        value = self.emit("MAXIMUM", value, constant(-np.floor(most), DType.INT32))
        value = self.emit("MINIMUM", value, constant(np.floor(most), DType.INT32))
        return replace(x, value=value, reach=max(reach, 1), zero_point=0)

    def _clamped(self, x: Fixed, low: int, high: int) -> Fixed:
        lowest, highest = x.dtype.limits
        raises = low > max(lowest, x.zero_point - x.reach)
        lowers = high < min(highest, x.zero_point + x.reach)
        if not (raises or lowers):
            return x
        if x.dtype is DType.INT32:
            value = self.scalar("MAXIMUM", x.value, low) if raises else x.value
            value = self.scalar("MINIMUM", value, high) if lowers else value
        else:
            value = self.clamp(x.value, low, high)
        ends = Range(-x.reach, x.reach).within(Range(low - x.zero_point, high - x.zero_point))
        return replace(x, value=value, reach=ends.peak)

    def widened(self, x: Fixed) -> Fixed:
        """As plain INT32 without a zero point, with no loss that matters."""
        if x.is_wide:
            return x
        if not self.is_narrow(x) and (x.reach > WIDE_REACH or not x.is_plain):
            return self.to_grid(x, Grid.covering(Range(0, x.bound), DType.INT32))
        return self.to_grid(x, Grid(DType.INT32, x.scale))

    def aligned(self, operands: Sequence[Fixed], bound: float) -> list[Fixed]:
        """All wide at one scale, at which a result as large as `bound` fits."""
        scale = (bound or 1) / WIDE_REACH
        for x in operands:  # One that is wide, and fine enough, spares its RESCALE.
            room = bound / x.scale
            if x.is_wide and x.value.data is None and WIDE_REACH / 16 <= room <= _RESCALE_REACH:
                scale = x.scale
        return [self.to_grid(x, Grid(DType.INT32, scale)) for x in operands]

    def add(self, kind: str, a: Fixed, b: Fixed) -> Fixed:
        """ADD or SUB."""
        a, b = self.aligned([a, b], a.bound + b.bound)
        return Fixed(self.emit(kind, a.value, b.value), a.scale, a.reach + b.reach)

    def signable(self, x: Fixed) -> Fixed:
        """Wide, and never the one INT32 that has no negative."""
        return self.widened(x) if x.reach < _SUM_REACH else self.aligned([x], x.bound)[0]

    def negated(self, x: Fixed) -> Fixed:
        x = self.signable(x)
        return replace(x, value=self.emit("SUB", filled(0, DType.INT32, x.value.rank), x.value))

    def product(self, a: Fixed, b: Fixed) -> Fixed:
        narrow = all(x.is_plain and x.dtype.bits <= 16 and x.reach <= 32768 for x in (a, b))
        if not narrow:
            a, b = self.widened(a), self.widened(b)
        elif a.dtype is not b.dtype or a.zero_point or b.zero_point:
            a, b = (self.to_grid(x, Grid(DType.INT16, x.scale)) for x in (a, b))
        reach = max(a.reach * b.reach, 1)
        shift = 0 if narrow else max(0, math.ceil(math.log2(reach / WIDE_REACH)))
        value = self.multiply(a.value, b.value, shift)
        return Fixed(value, a.scale * b.scale * 2.0**shift, reach / 2.0**shift + 1)

    def summed(self, x: Fixed, axis: int) -> Fixed:
        count = x.value.shape[axis]
        if not x.is_plain or x.reach * count > _SUM_REACH:
            x = self.to_grid(x, Grid(DType.INT32, (x.bound or 1) * count / WIDE_REACH))
        x = self.widened(x)
        return Fixed(self.emit("REDUCE_SUM", x.value, axis=axis), x.scale, x.reach * count)
