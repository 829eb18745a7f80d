"""Removes the operators that no output needs."""

from tosa_tools.ir.graph import Block


def remove_dead_code(block: Block) -> None:
    needed, kept = set(block.outputs), []
    for operator in reversed(block.operators):
        if not needed.isdisjoint(operator.outputs):
            needed.update(operator.inputs)
            kept.append(operator)
        elif operator.outputs and operator.output.labels and (shuffle := operator.shuffle):
            # The same elements live on in the input, in another order.
            moved = (label.after(shuffle) for label in operator.output.labels)
            operator.inputs[0].labels += tuple(label for label in moved if label)
    block.operators = kept[::-1]
