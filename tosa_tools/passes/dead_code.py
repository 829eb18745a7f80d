"""Removes the operators that no output needs."""

from tosa_tools.ir.graph import Block, Operator
from tosa_tools.ir.shuffle import Shuffle


def shuffle_of(operator: Operator) -> Shuffle | None:
    """What a RESHAPE or a TRANSPOSE does to the order of elements; None for other operators."""
    if operator.kind == "TRANSPOSE":
        return Shuffle.of(operator.inputs[0].shape, operator.attributes["perms"])
    return Shuffle() if operator.kind == "RESHAPE" else None


def remove_dead_code(block: Block) -> None:
    needed, kept = set(block.outputs), []
    for operator in reversed(block.operators):
        if not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
        elif operator.outputs and operator.output.labels and (shuffle := shuffle_of(operator)):
            # The same elements live on in the input, in another order.
            moved = (label.after(shuffle) for label in operator.output.labels)
            operator.inputs[0].labels += tuple(label for label in moved if label)
    block.operators = kept[::-1]
