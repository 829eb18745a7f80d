"""Decides by rule how many bits each float value of a calibrated model gets.

Convolutions and tables read at most 16 bits. Between them, three kinds of value stay in INT32:
those in a recurrence, where rounding errors pile up; those on their way into a steep function,
such as a sum of squares before its root; and those that the very next sum or product consumes.
"""

from collections.abc import Iterable, Mapping, Sequence

from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.quantizer.analysis.functions import ElementwiseFunction, find_functions
from tosa_tools.quantizer.planning.precision import Precision, Precisions
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

_STEEP = ("RSQRT", "RECIPROCAL", "LOG", "POW", "EXP")
_SUMS_AND_PRODUCTS = ("ADD", "SUB", "MUL", "REDUCE_SUM")


def is_recurrent(operator: Operator) -> bool:
    return Annotation.RECURRENT in operator.annotations


def _downstream(operators: Sequence[Operator], starts: Iterable[Value]) -> set[Value]:
    reached = set(starts)
    for operator in operators:
        if not reached.isdisjoint(operator.inputs):
            reached.update(operator.outputs)
    return reached


def _upstream(operators: Sequence[Operator], ends: Iterable[Value]) -> set[Value]:
    reached = set(ends)
    for operator in reversed(operators):
        if not reached.isdisjoint(operator.outputs):
            reached.update(operator.inputs)
    return reached


def _passes_width_on(operator: Operator) -> bool:
    return operator.has(Trait.MOVEMENT) or operator.kind in _SUMS_AND_PRODUCTS


def _recurrent(operators: Sequence[Operator], states: Mapping[Value, Value]) -> set[Value]:
    found = _downstream(operators, states) & _upstream(operators, states.values())
    for operator in filter(is_recurrent, operators):
        found.update(operator.outputs)
    # What is added to a recurrence, such as the projected input, is as sensitive as it is.
    for operator in reversed(operators):
        if _passes_width_on(operator) and operator.output in found:
            found.update(value for value in operator.inputs if value.data is None)
    return found


def _shifts_masked_scores(operator: Operator) -> bool:
    """Return whether this is `x - max(x)`, where a mask may have made some of `x` very low."""
    if operator.kind != "SUB":
        return False
    scores, peak = operator.inputs
    return bool(scores.made_by("ADD", "SELECT") and peak.made_by("REDUCE_MAX"))


def _before_steep_functions(
    operators: Sequence[Operator], functions: Mapping[Value, ElementwiseFunction]
) -> set[Value]:
    found = {
        function.argument
        for function in functions.values()
        if function.operators[-1].kind in _STEEP
    }
    for operator in reversed(operators):
        if operator.output not in found:
            continue
        if operator.kind in ("ADD", "REDUCE_SUM", "RESHAPE", "TRANSPOSE"):
            found.update(operator.inputs)
        elif operator.output in functions:
            found.update(each.output for each in functions[operator.output].operators)
        elif _shifts_masked_scores(operator):
            found.update(operator.inputs)
    return found


def _consumed_at_once(block: Block) -> set[Value]:
    """Find the values that only one sum or product reads, apart from a convolution's."""
    return {
        value
        for value, readers in block.users().items()
        if not value.made_by("CONV2D", "DEPTHWISE_CONV2D", "CONV3D", "TRANSPOSE_CONV2D", "CLAMP")
        and len(readers) == 1
        and value not in block.outputs
        and readers[0].kind in _SUMS_AND_PRODUCTS
    }


def float_states(graph: Graph) -> dict[Value, Value]:
    """Map each float input that is a state to the output that feeds it."""
    states, outputs = graph.record.states if graph.record else {}, dict(graph.named_outputs())
    inputs = (value for value in graph.main.inputs if value.dtype.is_float)
    return {value: outputs[states[value.name]] for value in inputs if value.name in states}


def plan_precisions(graph: Graph, activations: DType) -> Precisions:
    block = graph.main
    wide = _before_steep_functions(block.operators, find_functions(block.operators))
    chosen = dict.fromkeys(wide | _consumed_at_once(block), Precision(activations, is_wide=True))
    recurrent = _recurrent(block.operators, float_states(graph))
    chosen |= dict.fromkeys(recurrent, Precision(DType.INT16, is_wide=True))
    return Precisions(Precision(activations), chosen)
