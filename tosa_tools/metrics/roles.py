"""Says what a model's graph shows about the meaning of an output's elements."""

from collections.abc import Mapping
from dataclasses import dataclass

from tosa_tools.ir.graph import Graph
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
    padded_axis: int | None = None  # Along which it has as many rows as were found, and then zeros.
    is_count: bool = False  # Of such rows.

    @property
    def is_matched(self) -> bool:
        """Return whether it is judged by the share of its rows that have a partner."""
        return self.is_count or self.padded_axis is not None


def with_padding(roles: Mapping[str, OutputRoles], graph: Graph) -> dict[str, OutputRoles]:
    found, ranks = dict(roles), {name: value.rank for name, value in graph.named_outputs()}
    for name, padding in graph.record.padded.items() if graph.record else ():
        if 0 <= padding.axis < ranks.get(name, 0) and padding.count in ranks:
            found[name] = OutputRoles(is_choice=True, padded_axis=padding.axis)
            found[padding.count] = OutputRoles(is_choice=True, is_count=True)
    return found
