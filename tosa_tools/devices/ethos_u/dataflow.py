"""Follows tensors through a block as Vela sees it, which is after it has removed every reshape."""

from typing import NamedTuple

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.types import Shape

JOINS = ("CONCAT", "PAD", "TILE")  # Several operations each write a part of their result.


class Use(NamedTuple):
    operator: Operator
    operand: int

    @property
    def value(self) -> Value:
        return self.operator.inputs[self.operand]


def is_reshape(operator: Operator) -> bool:
    """Return whether the operator leaves every element where it is in memory."""
    if operator.kind == "IDENTITY":
        return not operator.is_stateful
    return (shuffle := operator.shuffle) is not None and shuffle.is_identity


def root(value: Value) -> Value:
    """Return the tensor that this one is a reshape of, or else this one."""
    while value.producer and is_reshape(value.producer):
        value = value.producer.inputs[0]
    return value


def same_layout(a: Shape, b: Shape) -> bool:
    """Return whether two shapes differ only in leading axes of size 1."""
    return (1,) * len(b) + a == (1,) * len(a) + b


def same_axes(a: Shape, b: Shape) -> bool:
    """Return whether two shapes are one to Vela's scheduler, which pads any rank below 4."""
    return same_layout(a, b) and max(len(a), 4) == max(len(b), 4)


class Dataflow:
    def __init__(self, block: Block) -> None:
        self._uses: dict[Value, list[Use]] = {}
        self._shapes: dict[Value, set[Shape]] = {}
        self._outputs = {root(value) for value in block.outputs}
        for operator in block.operators:
            if is_reshape(operator):
                self._shapes.setdefault(root(operator.output), set()).add(operator.output.shape)
                continue
            for operand, value in enumerate(operator.inputs):
                self._uses.setdefault(root(value), []).append(Use(operator, operand))

    def uses(self, value: Value) -> list[Use]:
        """Return the operands that read the tensor, in any shape."""
        return self._uses.get(root(value), [])

    def is_output(self, value: Value) -> bool:
        return root(value) in self._outputs

    def sole_use(self, value: Value) -> Use | None:
        """Return the one operand that reads the tensor, unless anything else needs it too."""
        uses = self.uses(value)
        return uses[0] if len(uses) == 1 and not self.is_output(value) else None

    def greatest_depth(self, value: Value) -> int:
        """Return the longest last axis among the shapes that the tensor has."""
        shapes = (root(value).shape, *self._shapes.get(root(value), ()))
        return max((1, *shape)[-1] for shape in shapes)

    def is_reshaped(self, value: Value) -> bool:
        """Return whether Vela may have given the tensor another shape than this value has."""
        shapes = self._shapes.get(root(value), ())
        return not all(same_axes(shape, value.shape) for shape in shapes)
