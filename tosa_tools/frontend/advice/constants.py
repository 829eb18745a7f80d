"""Suggests which inputs to fix, so that a value that a node needs becomes a constant."""

from collections.abc import Collection

from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.support.messages import Message, Option, Placeholder

# An input with more elements is data, which nobody would want to turn into a constant.
_LARGEST_SETTING = 64
_FEW_VALUES = 5  # A cast of scales to sizes compares one float for each axis.
_SUMMARIES = ("ARGMAX", "AVG_POOL2D", "MAX_POOL2D", "REDUCE_")


def constant_hint(value: Value, input_count: int, start: str = "fix it with ") -> str | None:
    """Suggest fixing the inputs that `value` is computed from, unless one of them is the signal.

    `input_count` is the number of the model's run-time inputs.
    """
    roots, operators = _ancestors(value)
    if not all(root.name and root.size <= _LARGEST_SETTING for root in roots):
        return None
    is_given = all(op.has(Trait.MOVEMENT) or op.kind == "CAST" for op in operators)
    leaves_no_data = len(roots) == input_count and any(root.size > 1 for root in roots)
    if not is_given and (leaves_no_data or _measures_a_signal(operators)):
        return None
    return Message(start, Option("constants", {root.name: Placeholder("VALUE") for root in roots}))


def _measures_a_signal(operators: Collection[Operator]) -> bool:
    """Return whether the operators apply weights, or sum up or compare many values."""
    for operator in operators:
        first = operator.inputs[0]
        compares = operator.kind.startswith("GREATER") and first.dtype.is_float
        if operator.kind == "MATMUL" or operator.has(Trait.CONVOLUTION):
            return True
        if operator.kind.startswith(_SUMMARIES) or (compares and first.size > _FEW_VALUES):
            return True
    return False


def _ancestors(value: Value) -> tuple[list[Value], list[Operator]]:
    """Return the graph inputs that a value is computed from, and the operators between."""
    found, seen = [value], {value}
    for item in found:
        for source in item.producer.inputs if item.producer else ():
            if source.data is None and source not in seen:
                seen.add(source)
                found.append(source)
    roots = [item for item in found if item.producer is None]
    return roots, [item.producer for item in found if item.producer]
