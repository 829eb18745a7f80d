"""Finds the values that share one scale.

A convolution's bias and multipliers depend on the scales of its input and its result. With one pair
of scales for all steps of a sequence, they are stored once. And a part of a CONCAT that is computed
at the scale of the whole needs no RESCALE.
"""

from collections.abc import Mapping, Sequence

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.groups import DisjointSets
from tosa_tools.ir.qdq import QDQ
from tosa_tools.ir.quant_params import Range
from tosa_tools.quantizer.analysis.filters import has_constant_weights
from tosa_tools.quantizer.planning.rules import is_recurrent

_KEEPS_RANGE = ("RESHAPE", "TRANSPOSE", "TILE", "REVERSE", "RESIZE", "MAX_POOL2D")
# Of the whole's peak. A smaller part keeps its own scale, since the whole may have 32 bits.
_SMALL_PART = 1 / 2


def shared_scales(block: Block, seen: Mapping[Value, Range]) -> list[set[Value]]:
    """Return groups of float values. `seen` has the calibrated ranges."""
    sets, users = DisjointSets(), block.users()
    _join_steps(
        sets, [op for op in block.operators if is_recurrent(op) and op.output.dtype.is_float]
    )
    for operator in block.operators:
        if operator.kind == "CONCAT" and operator.output.dtype.is_float:
            least = seen.get(operator.output, Range()).peak * _SMALL_PART
            for value in (v for v in operator.inputs if seen.get(v, Range()).peak >= least):
                while value.data is None and (producer := value.producer):
                    if len(users[value]) > 1 or value in block.outputs or producer.kind in QDQ:
                        break
                    sets.join(operator.output, value)
                    if producer.kind not in _KEEPS_RANGE:
                        break
                    value = producer.inputs[0]
    values = (*block.inputs, *(value for op in block.operators for value in op.outputs))
    return [set(group) for group in sets.partition(values) if len(group) > 1]


def _join_steps(sets: DisjointSets, recurrent: Sequence[Operator]) -> None:
    shared: set[Value] = set()

    def join(*values: Value) -> None:
        sets.join(*values)
        shared.update(values)

    first_use: dict[Value, Operator] = {}
    for operator in recurrent:
        if has_constant_weights(operator):
            first = first_use.setdefault(operator.inputs[1], operator)
            if first is not operator:
                join(first.inputs[0], operator.inputs[0])
                join(first.output, operator.output)
    for operator in reversed(recurrent):  # A reshaped value has the scale of its source.
        if operator.shuffle is not None and operator.output in shared:
            join(operator.output, operator.inputs[0])
    for operator in recurrent:  # The steps' results are then joined without a RESCALE each.
        if operator.kind == "CONCAT" and not shared.isdisjoint(operator.inputs):
            join(operator.output, *(value for value in operator.inputs if value.data is None))
