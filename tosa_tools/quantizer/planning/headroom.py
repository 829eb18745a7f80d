"""Widens the calibrated ranges, since unseen data goes beyond them."""

from collections.abc import Iterable
from functools import reduce

from tosa_tools.ir.graph import Value
from tosa_tools.ir.quant_params import INT32_STEPS, Range
from tosa_tools.quantizer.calibration.statistics import Statistics
from tosa_tools.quantizer.planning.precision import Precision, Precisions
from tosa_tools.spec.types import DType

_HEADROOM = 2.0
# An input's rounding reaches everything after it, and quiet signals have few steps to spare.
_INPUT_HEADROOM = 1.5
_MOST_HEADROOM = 16.0
_STEPS_OF_SMALLEST = 1 << 10  # Range is spare once the smallest values have so many steps.


def expected_range(statistics: Statistics, value: Value, precision: Precision) -> Range:
    """Spend one bit of 16 on headroom, and of 32 up to four. INT8 has none to spare."""
    seen = statistics.ranges[value]
    if precision.dtype is DType.INT8:
        return statistics.clipped.get(value, seen) if precision.is_clipped else seen
    peak = seen.peak * (_HEADROOM if value.producer else _INPUT_HEADROOM)
    if precision.dtype is DType.INT32:
        spare = statistics.smallest[value] * INT32_STEPS / _STEPS_OF_SMALLEST
        peak = max(peak, min(spare, seen.peak * _MOST_HEADROOM))
    return Range.symmetric(peak)


def expected_ranges(
    statistics: Statistics, precisions: Precisions, shared: Iterable[set[Value]]
) -> dict[Value, Range]:
    """Return the range that each value's scale covers. A `shared` group gets one range."""
    ranges = {v: expected_range(statistics, v, precisions[v]) for v in statistics.ranges}
    for group in shared:
        ranges |= dict.fromkeys(group, reduce(Range.joined, (ranges[value] for value in group)))
    return ranges
