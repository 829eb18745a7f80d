"""Says what a model's graph shows about the meaning of an output's elements."""

from dataclasses import dataclass

from tosa_tools.spec.types import Array


@dataclass(frozen=True)
class OutputRoles:
    """An output that is no Concat has one piece, which is number 0."""

    pieces: Array | None = None  # For each element, the input of a Concat that it comes from.
    probabilities: frozenset[int] = frozenset()  # The pieces that hold probabilities of classes.
    fixed: frozenset[int] = frozenset()  # The pieces that do not depend on any input.
    is_choice: bool = False  # It is a label, an index, or what one of those selects.
    steps: frozenset[int] = frozenset()  # The pieces that only jump, as the result of a threshold.
    classes: tuple[int, ...] = ()  # The values that a label can have, if the graph shows them.
    class_axis: int | None = None  # The axis of a Softmax that gives it.
