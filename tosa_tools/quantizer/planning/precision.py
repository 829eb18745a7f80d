"""States how many bits each node's result gets, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tosa_tools.ir.graph import Value
from tosa_tools.spec.types import DType


@dataclass(frozen=True)
class Precision:
    dtype: DType  # INT8 or INT16, for readers such as convolutions and tables, which take no more.
    is_wide: bool = False  # Whether readers that can take INT32 get it unrounded.


@dataclass(frozen=True)
class Precisions:
    """Gives the precision of each operator's result, and of each graph input."""

    default: Precision
    chosen: Mapping[Value, Precision] = field(default_factory=dict)

    def __getitem__(self, value: Value) -> Precision:
        return self.chosen.get(value, self.default)

    def for_copy(self, copies: Mapping[Value, Value]) -> "Precisions":
        return Precisions(self.default, {copies[v]: each for v, each in self.chosen.items()})


# Between a model's own scales, nothing is rounded that need not be.
GIVEN_SCALES = Precisions(Precision(DType.INT16, is_wide=True))
