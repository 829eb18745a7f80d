"""Finds the items that no other beats in everything."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")


def front(items: Sequence[Item], costs: Callable[[Item], Sequence[float]]) -> list[Item]:
    """Return them in the order of their costs. Of equals, the first is kept."""
    kept: list[Item] = []
    for item in sorted(items, key=lambda each: tuple(costs(each))):
        if not any(all(a <= b for a, b in zip(costs(x), costs(item), strict=True)) for x in kept):
            kept.append(item)
    return kept


def thinned(items: Sequence[Item], cost: Callable[[Item], float], most: int) -> list[Item]:
    """Keep both ends of sorted items, and drop those that have the closest neighbours."""
    kept = [*items]
    while len(kept) > most:
        del kept[min(range(1, len(kept) - 1), key=lambda i: cost(kept[i + 1]) - cost(kept[i - 1]))]
    return kept
