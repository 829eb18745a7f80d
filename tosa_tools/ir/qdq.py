"""Declares QUANTIZE and DEQUANTIZE, which exist only during conversion. No file holds them.

They keep a quantised model's scales visible to the passes, until the quantiser replaces them.
Their one attribute, `params`, holds the `QuantParams` of the integer tensor.
"""

from tosa_tools.spec.declaration import Operand, OperatorSpec, Trait, type_rows
from tosa_tools.spec.operators import OPERATORS
from tosa_tools.spec.operators.common import same_shape

QDQ = ("QUANTIZE", "DEQUANTIZE")
_STORED = ("INT8", "INT16", "INT32")

_SPECS = OPERATORS | {
    name: OperatorSpec(
        name,
        (Operand("input", "in"),),
        (Operand("output", "out"),),
        type_rows("in out", *(f"{row.format(stored)}: PRO-FP" for stored in _STORED)),
        same_shape,
        ("params",),
        Trait.ELEMENTWISE,
    )
    for name, row in zip(QDQ, ("FP32 {}", "{} FP32"), strict=True)
}


def spec_of(kind: str) -> OperatorSpec:
    """Return the declaration of a TOSA operator, or of QUANTIZE or DEQUANTIZE."""
    return _SPECS[kind]
