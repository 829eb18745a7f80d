"""Finds the values that must share one scale, so that the steps of a sequence share constants.

A convolution's bias and multipliers depend on the scales of its input and its result. With one pair
of scales for all steps, they are stored once.
"""

from collections.abc import Sequence

from tosa_tools.ir.graph import Operator, Value
from tosa_tools.quantizer.planning.rules import is_recurrent
from tosa_tools.spec.declaration import Trait


def shared_scales(operators: Sequence[Operator]) -> list[set[Value]]:
    """Return groups of float values."""
    groups: dict[Value, set[Value]] = {}

    def join(a: Value, b: Value) -> None:
        small, large = sorted((groups.setdefault(v, {v}) for v in (a, b)), key=len)
        if small is not large:
            large |= small
            groups.update(dict.fromkeys(small, large))

    recurrent = [op for op in operators if is_recurrent(op) and op.output.dtype.is_float]
    first_use: dict[Value, Operator] = {}
    for operator in recurrent:
        is_filter = operator.has(Trait.CONVOLUTION) and operator.inputs[1].data is not None
        if (
            is_filter
            and (first := first_use.setdefault(operator.inputs[1], operator)) is not operator
        ):
            join(first.inputs[0], operator.inputs[0])
            join(first.output, operator.output)
    for operator in reversed(recurrent):  # A reshaped value has the scale of its source.
        if operator.shuffle is not None and operator.output in groups:
            join(operator.output, operator.inputs[0])
    for operator in recurrent:  # The steps' results are then joined without a RESCALE each.
        if operator.kind == "CONCAT" and not groups.keys().isdisjoint(operator.inputs):
            for value in operator.inputs:
                if value.data is None:
                    join(operator.output, value)
    return list({id(group): group for group in groups.values()}.values())
