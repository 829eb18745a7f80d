"""What Vela compiles for each Ethos-U NPU, as measured with Vela itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tosa_tools.spec.types import DType


@dataclass(frozen=True, eq=False)
class Npu:
    name: str
    has_bool: bool = True
    # The data types that are left to an operator, where they are fewer than TOSA's.
    types: Mapping[str, tuple[DType, ...]] = field(default_factory=dict)

    def takes(self, kind: str, dtype: DType) -> bool:
        if dtype is DType.BOOL and not self.has_bool:
            return False
        return dtype in self.types.get(kind, (dtype,))


_NOT_ON_U55 = (
    *("INTDIV", "BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "BITWISE_NOT", "LOGICAL_RIGHT_SHIFT"),
    *("EQUAL", "GREATER", "GREATER_EQUAL", "SELECT", "GATHER", "SCATTER"),
)
U55 = Npu(
    "Ethos-U55",
    has_bool=False,
    types={
        **dict.fromkeys(_NOT_ON_U55, ()),
        **dict.fromkeys(("ARGMAX", "MATMUL", "TRANSPOSE_CONV2D"), (DType.INT8,)),
        **dict.fromkeys(("REDUCE_MAX", "REDUCE_MIN"), (DType.INT8, DType.INT16)),
    },
)
U85 = Npu("Ethos-U85")
