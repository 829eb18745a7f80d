"""Holds what calibration measured. It does not depend on any precision."""

from collections.abc import Mapping
from dataclasses import dataclass

from tosa_tools.ir.graph import Value
from tosa_tools.ir.quant_params import Range
from tosa_tools.spec.types import Array

FilterKey = tuple[str, Value]  # A convolution's kind, and its weights.


@dataclass(frozen=True)
class Statistics:
    ranges: Mapping[Value, Range]
    moments: Mapping[FilterKey, Array]  # The sum of x xT over the input windows of each filter.
    whole_inputs: frozenset[Value]  # The graph inputs that held only whole numbers.

    def for_copy(self, copies: Mapping[Value, Value]) -> "Statistics":
        return Statistics(
            {copies[value]: seen for value, seen in self.ranges.items()},
            {(kind, copies[weights]): x for (kind, weights), x in self.moments.items()},
            frozenset(copies[value] for value in self.whole_inputs),
        )
