"""Widens the calibrated ranges, since unseen data goes beyond them."""

from collections.abc import Iterable, Mapping
from functools import reduce

from tosa_tools.ir.graph import Value
from tosa_tools.ir.quant_params import Range
from tosa_tools.quantizer.planning.precision import Precision, Precisions
from tosa_tools.spec.types import DType

_HEADROOM = 2.0
# An input's rounding reaches everything after it, and quiet signals have few steps to spare.
_INPUT_HEADROOM = 1.5


def expected_ranges(
    seen: Mapping[Value, Range], precisions: Precisions, shared: Iterable[set[Value]]
) -> dict[Value, Range]:
    """Spend one bit on headroom where a value has 16 bits or more. INT8 has none to spare.

    The values of each `shared` group get one range.
    """

    def expected(value: Value) -> Range:
        if precisions[value] == Precision(DType.INT8):
            return seen[value]
        return Range.symmetric(
            seen[value].peak * (_HEADROOM if value.producer else _INPUT_HEADROOM)
        )

    ranges = {value: expected(value) for value in seen}
    for group in shared:
        ranges |= dict.fromkeys(group, reduce(Range.joined, (ranges[value] for value in group)))
    return ranges
