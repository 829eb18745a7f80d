"""Recognises the parts of a softmax, as the frontend writes it."""

from tosa_tools.ir.graph import Operator, Value

MASKED_SCORE = -512.0  # A score below this has been masked.


def subtracted_maximum(value: Value) -> Operator | None:
    """Return the REDUCE_MAX, if the value is `x - max(x)`, with which a softmax begins."""
    difference = value.made_by("SUB")
    peak = difference and difference.inputs[1].made_by("REDUCE_MAX")
    return peak if difference and peak and peak.inputs[0] is difference.inputs[0] else None


def divides_by_own_sum(operator: Operator) -> bool:
    """Return whether the operator is `x * (1 / sum(x))`, with which a softmax ends."""
    inverse = operator.inputs[1].made_by("RECIPROCAL") if operator.kind == "MUL" else None
    total = inverse and inverse.inputs[0].made_by("REDUCE_SUM")
    return total is not None and total.inputs[0] is operator.inputs[0]
