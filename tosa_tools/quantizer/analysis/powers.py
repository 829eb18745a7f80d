"""Recognises the sums of squares that a logarithm is taken of, as in a power spectrum."""

from collections.abc import Sequence

from tosa_tools.ir.graph import Operator, Value
from tosa_tools.quantizer.analysis.filters import as_rows, has_constant_weights
from tosa_tools.quantizer.analysis.functions import find_functions

_FAINT_WEIGHT = 1 / 16  # Of a filter's largest. A bin with less is seldom the only loud one.
_PASSING = ("RESHAPE", "TRANSPOSE", "SLICE", "REDUCE_SUM")


def is_square(operator: Operator) -> bool:
    return operator.kind == "MUL" and operator.inputs[0] is operator.inputs[1]


def least_gain(operator: Operator) -> float | None:
    """Return the least factor that it gives a term, or None if it is no positive sum."""
    if operator.kind in _PASSING:
        return 1.0
    if operator.kind in ("ADD", "CONCAT", "MUL"):
        constants = [v.data for v in operator.inputs[:2] if v.data is not None]
        if operator.kind == "MUL":
            return float(constants[0].min()) if constants and constants[0].min() > 0 else None
        return 1.0 if all(data.min() >= 0 for data in constants) else None
    if not has_constant_weights(operator) or (bias := operator.inputs[2].data) is None:
        return None
    rows = as_rows(operator, operator.setting(1))
    if min(rows.min(), bias.min()) < 0 or not rows.any():
        return None
    return float(rows.max(1)[rows.any(1)].min()) * _FAINT_WEIGHT


def terms_in(operator: Operator) -> list[Value]:
    return [value for value in operator.inputs if value.data is None]


def is_sum_of_squares(value: Value, depth: int = 8) -> bool:
    if not depth or (operator := value.producer) is None:
        return False
    return is_square(operator) or (
        least_gain(operator) is not None
        and all(is_sum_of_squares(term, depth - 1) for term in terms_in(operator))
    )


def find_powers(operators: Sequence[Operator]) -> set[Value]:
    """Find the squares, and the sums of them, that a logarithm is taken of."""
    logarithms = (f for f in find_functions(operators).values() if f.operators[-1].kind == "LOG")
    found = [each.argument for each in logarithms if is_sum_of_squares(each.argument)]
    for value in found:
        if value.producer and not is_square(value.producer):
            found += terms_in(value.producer)
    return set(found)
