"""States how many bits each node's result gets, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from tosa_tools.ir.graph import Value
from tosa_tools.spec.types import Array, DType


@dataclass(frozen=True)
class Precision:
    # What convolutions and matrix products read. They take INT32 as two limbs of 16 bits.
    dtype: DType
    is_wide: bool = False  # Whether sums and elementwise products read it unrounded, in INT32.
    is_clipped: bool = False  # Whether INT8 leaves out rare values.

    @property
    def is_8_bit(self) -> bool:
        """Return whether every reader gets 8 bits."""
        return self.dtype is DType.INT8 and not self.is_wide

    @property
    def narrow_type(self) -> DType:
        """Return the type for readers that take at most 16 bits, such as pools and tables."""
        return DType.INT16 if self.dtype is DType.INT32 else self.dtype


@dataclass(frozen=True, eq=False)
class Precisions:
    """Gives the precision of each operator's result, and of each graph input."""

    default: Precision
    chosen: Mapping[Value, Precision] = field(default_factory=dict)
    weight_bits: Mapping[Value, float] = field(default_factory=dict)  # 2 to 8, or 16. By default 8.
    # Below 8 bits, a factor for the step of each output channel's weights.
    row_steps: Mapping[Value, Array] = field(default_factory=dict)

    def __getitem__(self, value: Value) -> Precision:
        return self.chosen.get(value, self.default)

    def for_copy(self, copies: Mapping[Value, Value]) -> "Precisions":
        chosen = {copies[value]: each for value, each in self.chosen.items()}
        bits = {copies[value]: each for value, each in self.weight_bits.items()}
        steps = {copies[value]: each for value, each in self.row_steps.items()}
        return Precisions(self.default, chosen, bits, steps)

    def clipped(self) -> "Precisions":
        chosen = {value: replace(each, is_clipped=True) for value, each in self.chosen.items()}
        return replace(self, default=replace(self.default, is_clipped=True), chosen=chosen)

    def weight_levels(self, weights: Value) -> Array:
        """Return how many steps the largest weight gets, for all output channels or for each."""
        bits = self.weight_bits.get(weights, 8)
        if bits >= 8 or weights not in self.row_steps:
            return np.array([levels_of(bits)])
        levels = np.rint(levels_of(bits) / self.row_steps[weights])
        # Every row keeps a step. One keeps two, since a filter of only ones is taken to be exact.
        least = 1 + (np.arange(levels.size) == levels.argmax())
        return np.asarray(levels.clip(least, levels_of(8)))


def levels_of(bits: float) -> float:
    """Return a whole number, so that a row of equal weights stays exact."""
    return float(round(2 ** (bits - 1) - 1))


# Between a model's own scales, nothing is rounded that need not be.
GIVEN_SCALES = Precisions(Precision(DType.INT16, is_wide=True))
# For a subgraph that would otherwise be off by more than a step.
GIVEN_SCALES_IN_32_BITS = Precisions(Precision(DType.INT32, is_wide=True))
