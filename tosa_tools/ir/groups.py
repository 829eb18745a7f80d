"""Sorts operators into connected groups."""

from collections.abc import Callable, Iterable

from tosa_tools.ir.graph import Operator, Value


def connected_groups(
    operators: Iterable[Operator], links: Callable[[Value], bool]
) -> list[list[Operator]]:
    """Two operators are connected if they touch one run-time value for which `links` holds.

    Each group keeps the order in which its operators were given.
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
