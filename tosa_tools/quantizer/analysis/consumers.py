"""Finds the quantisation parameters that a value's consumers will round it to."""

from tosa_tools.ir.graph import Block, Value
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.spec.declaration import Trait

# Rounding before one of these gives the same result as rounding after it.
_KEEPS_ORDER = (
    "MAX_POOL2D",
    "REDUCE_MAX",
    "REDUCE_MIN",
    "MAXIMUM",
    "MINIMUM",
    "CLAMP",
    "SELECT",
    "CAST",
)


def find_consumer_params(block: Block) -> dict[Value, QuantParams]:
    """Map each value whose every use ends in the same QUANTIZE, as it is or only moved."""
    wanted: dict[Value, QuantParams | None] = dict.fromkeys(block.outputs)
    for operator in reversed(block.operators):
        params = operator.quant_params if operator.kind == "QUANTIZE" else None
        if operator.has(Trait.MOVEMENT) or operator.kind in _KEEPS_ORDER:
            params = wanted.get(operator.output)
        for value in operator.inputs:
            if value.dtype.is_float and wanted.setdefault(value, params) != params:
                wanted[value] = None
    return {value: params for value, params in wanted.items() if params}
