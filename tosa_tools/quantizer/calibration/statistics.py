"""Holds what calibration measured. It does not depend on any precision."""

from collections.abc import Mapping
from dataclasses import dataclass

from tosa_tools.ir.graph import Value
from tosa_tools.ir.quant_params import Range
from tosa_tools.spec.types import Array

FilterKey = tuple[str, Value]  # A convolution's kind, and its weights.


@dataclass(frozen=True, eq=False)
class Moments:
    """Describes the input windows of one filter. A depthwise one has a group for each channel."""

    mean: Array  # [groups, weights of one output channel]
    second: Array | None  # The mean of x xT for each group, unless that is too large.


@dataclass(frozen=True)
class Statistics:
    ranges: Mapping[Value, Range]
    clipped: Mapping[Value, Range]  # Narrower ranges, where those give less error in 8 bits.
    moments: Mapping[FilterKey, Moments]
    whole_inputs: frozenset[Value]  # The graph inputs that held only whole numbers.
    smallest: Mapping[Value, float]  # The size of the smallest values that are usual, other than 0.
    stretched: frozenset[Value] = frozenset()  # Their ranges are far wider than what was seen.

    def for_copy(self, copies: Mapping[Value, Value]) -> "Statistics":
        return Statistics(
            {copies[value]: seen for value, seen in self.ranges.items()},
            {copies[value]: seen for value, seen in self.clipped.items()},
            {(kind, copies[weights]): x for (kind, weights), x in self.moments.items()},
            frozenset(copies[value] for value in self.whole_inputs),
            {copies[value]: size for value, size in self.smallest.items()},
            frozenset(copies[value] for value in self.stretched),
        )
