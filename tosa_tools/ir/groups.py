"""Sorts operators or values into connected groups."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from tosa_tools.ir.graph import Operator, Value

Item = TypeVar("Item", bound=Hashable)


class DisjointSets:
    """Joins items into sets. An item that was never joined is a set of its own."""

    def __init__(self) -> None:
        self._leaders: dict[Hashable, Hashable] = {}

    def find(self, item: Hashable) -> Hashable:
        """Return the item that stands for this one's set."""
        while (above := self._leaders.get(item, item)) != item:
            self._leaders[item] = self._leaders.get(above, above)
            item = above
        return item

    def join(self, first: Hashable, *others: Hashable) -> None:
        for other in others:
            self._leaders[self.find(first)] = self.find(other)

    def partition(self, items: Iterable[Item]) -> list[list[Item]]:
        """Sort the items by their set, and keep their order."""
        groups: dict[Hashable, list[Item]] = {}
        for item in items:
            groups.setdefault(self.find(item), []).append(item)
        return list(groups.values())


def connected_groups(
    operators: Iterable[Operator], links: Callable[[Value], bool]
) -> list[list[Operator]]:
    """Partition operators into connected components, each in the order given.

    Two operators are connected if both read or write a non-constant value for which `links` holds.
    """
    operators, sets = list(operators), DisjointSets()
    for operator in operators:
        touched = (*operator.inputs, *operator.outputs)
        sets.join(operator, *(value for value in touched if value.data is None and links(value)))
    return sets.partition(operators)
