"""Removes the operators that no output needs, and that write no variable."""

from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.graph import Block, Graph, Operator


def has_effects(operator: Operator) -> bool:
    """Return whether the operator may write a variable, itself or in a region that it calls."""
    is_marked = Annotation.WRITES_VARIABLES in operator.annotations
    return is_marked or any(value.variable for value in operator.outputs)


def mark_stateful_calls(graph: Graph) -> None:
    """Annotate the calls of regions that write variables, since a pass sees only one block."""
    blocks = graph.blocks_by_name()
    calls = [operator for operator in graph.operators() if operator.regions]
    while found := [
        call
        for call in calls
        if not has_effects(call)
        and any(has_effects(inner) for name in call.regions for inner in blocks[name].operators)
    ]:
        for call in found:
            call.annotations |= Annotation.WRITES_VARIABLES


def remove_dead_code(block: Block) -> None:
    needed, kept = set(block.outputs), []
    for operator in reversed(block.operators):
        if not needed.isdisjoint(operator.outputs) or has_effects(operator):
            needed.update(operator.inputs)
            kept.append(operator)
        elif operator.outputs and operator.output.labels and (shuffle := operator.shuffle):
            # The same elements live on in the input, in another order.
            moved = (label.after(shuffle) for label in operator.output.labels)
            operator.inputs[0].labels += tuple(label for label in moved if label)
    block.operators = kept[::-1]
