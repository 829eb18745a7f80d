"""Groups the float values that get one precision, and lists the precisions that each may have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tosa_tools.devices.ethos_u.cheap_forms import SMALL_TENSOR
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.ir.groups import DisjointSets
from tosa_tools.ir.provenance import Origin, merged
from tosa_tools.quantizer.analysis.filters import has_constant_weights
from tosa_tools.quantizer.analysis.functions import ElementwiseFunction, find_functions
from tosa_tools.quantizer.planning.precision import Precision, Precisions
from tosa_tools.quantizer.planning.rules import fed_back_values, is_recurrent, recurrent_values
from tosa_tools.quantizer.planning.sharing import shared_scales
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

_INT8 = Precision(DType.INT8), Precision(DType.INT8, is_wide=True)
_INT8_CLIPPED = tuple(Precision(each.dtype, each.is_wide, is_clipped=True) for each in _INT8)
_INT16 = Precision(DType.INT16), Precision(DType.INT16, is_wide=True)
_INT32 = Precision(DType.INT32, is_wide=True)
LEVELS = (*_INT8, *_INT8_CLIPPED, *_INT16, _INT32)  # The first is the cheapest.
# Vela's entropy code makes use of half a bit too.
WEIGHT_BITS = (2, 2.5, 3, 3.5, 4, 4.5, 5, 5.5, 6, 7, 8, 16)


@dataclass(frozen=True, eq=False)
class Activations:
    values: Sequence[Value]
    levels: Sequence[Precision]
    origins: tuple[Origin, ...]


@dataclass(frozen=True, eq=False)
class FilterWeights:
    values: Sequence[Value]  # Just the one constant.
    levels: Sequence[float]
    origins: tuple[Origin, ...]


Group = Activations | FilterWeights
Level = Precision | float


def bits_of(level: Level) -> float:
    return level.dtype.bits if isinstance(level, Precision) else level


def keeps_scale(operator: Operator) -> bool:
    """Return whether its result holds some of its first input's integers, as they are."""
    if operator.kind == "RESIZE":
        return bool(operator.attributes["mode"] == "NEAREST")
    is_single = operator.has(Trait.MOVEMENT) and operator.kind not in ("CONCAT", "SCATTER")
    return is_single or operator.kind in ("MAX_POOL2D", "REDUCE_MAX", "REDUCE_MIN")


def defers_rounding(operator: Operator) -> bool:
    """Return whether it only changes the scale or the limits of its input's next RESCALE."""
    if operator.kind in ("MUL", "MAXIMUM", "MINIMUM"):
        return any(value.data is not None and value.size == 1 for value in operator.inputs[:2])
    return operator.kind == "CLAMP" or (operator.kind == "CAST" and operator.output.dtype.is_float)


def suits_a_table(function: ElementwiseFunction) -> bool:
    """Return whether an INT8 table beats arithmetic. A small tensor may not repay loading one."""
    if not function.is_arithmetic or len(function.operators) >= 3:
        return True
    return function.argument.size > SMALL_TENSOR and not all(
        map(defers_rounding, function.operators)
    )


def is_run_time_float(value: Value) -> bool:
    return value.dtype.is_float and value.data is None


def find_groups(
    block: Block,
    by_rule: Precisions,
    pinned: Mapping[Value, DType],
) -> list[Group]:
    """Return the groups in the order of the graph. Where `pinned` types meet, the wider holds."""
    sets, functions = DisjointSets(), find_functions(block.operators)
    for operator in block.operators:
        for value in filter(is_run_time_float, operator.inputs):
            if operator.output.dtype.is_float and _passes_on(operator, value, functions):
                sets.join(value, operator.output)
    for shared in shared_scales(block, {}):
        sets.join(*shared)
    made = (value for operator in block.operators for value in operator.outputs)
    values = list(filter(is_run_time_float, (*block.inputs, *made)))
    read_by_filters = {
        sets.find(op.inputs[0]) for op in block.operators if has_constant_weights(op)
    }
    steps = {v for v in values if v.producer and is_recurrent(v.producer)}
    for value in values:  # One choice serves all the gates and steps of a recurrent layer.
        if value in steps and value.producer and sets.find(value) not in read_by_filters:
            sets.join(value, (value.producer.origins[:1], by_rule[value]))
    groups: list[Group] = []
    for members in sets.partition(values):
        levels: Sequence[Precision] = LEVELS
        if not steps.isdisjoint(members) and sets.find(members[0]) not in read_by_filters:
            # Errors pile up from step to step, beyond what the samples may show.
            levels = LEVELS[max(LEVELS.index(by_rule[v]) for v in members) :]
        if types := [pinned[value] for value in members if value in pinned]:
            dtype = max(*types, levels[0].dtype, key=lambda each: each.bits)
            levels = [level for level in levels if level.dtype is dtype]
        origins = merged(*(value.producer.origins for value in members if value.producer))
        groups.append(Activations(members, levels, origins))
    filters = {op.inputs[1]: op.origins for op in block.operators if has_constant_weights(op)}
    return groups + [FilterWeights([v], WEIGHT_BITS, origins) for v, origins in filters.items()]


def _passes_on(
    operator: Operator, value: Value, functions: Mapping[Value, ElementwiseFunction]
) -> bool:
    """Return whether an input has the same precision as the operator's result."""
    if (function := functions.get(operator.output)) and value is not function.argument:
        return True
    return keeps_scale(operator) or defers_rounding(operator) or operator.kind == "CONCAT"


def with_wide_feedback(graph: Graph, groups: list[Group]) -> list[Group]:
    """Leave 16 bits or more to all that the states are updated from, weights included."""
    operators = graph.main.operators
    updates = recurrent_values(operators, fed_back_values(graph))
    read = {v for op in operators if op.output in updates for v in op.inputs} | updates

    def widened(group: Any) -> Any:
        wide = [x for x in group.levels if bits_of(x) >= 16]
        return replace(group, levels=wide or group.levels)

    return [group if read.isdisjoint(group.values) else widened(group) for group in groups]


def as_precisions(chosen: Mapping[Group, Level]) -> Precisions:
    levels = [(value, level) for group, level in chosen.items() for value in group.values]
    activations = {value: level for value, level in levels if isinstance(level, Precision)}
    bits = {value: level for value, level in levels if not isinstance(level, Precision)}
    return Precisions(Precision(DType.INT16), activations, bits)


def with_pins(block: Block, by_rule: Precisions, pinned: Mapping[Value, DType]) -> Precisions:
    """Give each pinned value's group that type, and leave all else as the rules chose it."""
    chosen = dict(by_rule.chosen)
    for group in find_groups(block, by_rule, pinned) if pinned else ():
        if isinstance(group, Activations) and not pinned.keys().isdisjoint(group.values):
            first = group.levels[0]
            chosen |= {
                v: Precision(first.dtype, first.is_wide or by_rule[v].is_wide) for v in group.values
            }
    return replace(by_rule, chosen=chosen)
