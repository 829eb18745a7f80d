"""Applies a rule to each operator of a block, and carries provenance so that no rule has to."""

from collections import Counter
from collections.abc import Callable

from tosa_tools.ir.builder import Builder
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.passes.cleanup.dead_code import remove_dead_code


class Rewriter(Builder):
    """What a rule emits takes the place, and the origin, of the operator that it looks at."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.uses = Counter(block.outputs)
        self.uses.update(value for operator in block.operators for value in operator.inputs)

    def sole_use(self, value: Value, *kinds: str) -> Operator | None:
        """The producer, if it is of one of these kinds and only one operator reads its result."""
        producer = value.made_by(*kinds)
        return producer if producer and self.uses[value] <= 1 else None

    def again(self, operator: Operator, *inputs: Value, **attributes: object) -> Value:
        """The operator with other leading inputs, or other attributes. It keeps its origin."""
        operands = [*inputs, *operator.inputs[len(inputs) :]]
        copy = self.make(
            operator.kind, operands, operator.output.dtype, operator.attributes | attributes
        )
        copy.origin = operator.origin
        return self.append(copy).output


# Returns what replaces the operator's result, or None to keep the operator.
Rule = Callable[[Rewriter, Operator], Value | None]


def rewrite(block: Block, rule: Rule) -> None:
    rewriter, replaced = Rewriter(block), dict[Value, Value]()
    for operator in block.operators:
        if replaced:
            operator.inputs = [replaced.get(value, value) for value in operator.inputs]
        rewriter.origin = operator.origin
        result = rule(rewriter, operator) if len(operator.outputs) == 1 else None
        if result is None:
            rewriter.operators.append(operator)
        else:
            replaced[operator.output] = result
            result.labels += operator.output.labels
            rewriter.uses[result] += rewriter.uses[operator.output]
    block.operators = rewriter.operators
    if replaced:
        block.outputs = [replaced.get(value, value) for value in block.outputs]
        remove_dead_code(block)
