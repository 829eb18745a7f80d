"""Operators that exist only during conversion. No file holds them.

They keep a quantised model's scales visible to the passes, until the quantiser replaces them.
The integer stands for `(stored - zero_point) * scale`.
"""

from tosa_tools.spec.declaration import Operand, OperatorSpec, Trait, type_rows
from tosa_tools.spec.operators.common import same_shape

_STORED = ("INT8", "INT16", "INT32")

DECLARED = tuple(
    OperatorSpec(
        name,
        (Operand("input", "in"),),
        (Operand("output", "out"),),
        type_rows("in out", *(f"{row.format(stored)}: PRO-FP" for stored in _STORED)),
        same_shape,
        ("scale", "zero_point"),
        Trait.ELEMENTWISE,
    )
    for name, row in (("QUANTIZE", "FP32 {}"), ("DEQUANTIZE", "{} FP32"))
)
