"""Sorts operators into connected groups."""

from collections.abc import Callable, Iterable

from tosa_tools.ir.graph import Operator, Value


def connected_groups(
    operators: Iterable[Operator], links: Callable[[Value], bool]
) -> list[list[Operator]]:
    """Partition operators into connected components, each in the order given.

    Two operators are connected if both read or write a non-constant value for which `links` holds.
    """
    leaders: dict[Operator, Operator] = {}
    first_to_touch: dict[Value, Operator] = {}

    def leader_of(operator: Operator) -> Operator:
        while (above := leaders[operator]) is not operator:
            leaders[operator] = leaders[above]
            operator = above
        return operator

    for operator in operators:
        leaders[operator] = operator
        for value in (*operator.inputs, *operator.outputs):
            if value.data is None and links(value):
                leaders[leader_of(operator)] = leader_of(first_to_touch.setdefault(value, operator))
    groups: dict[Operator, list[Operator]] = {}
    for operator in list(leaders):
        groups.setdefault(leader_of(operator), []).append(operator)
    return list(groups.values())
