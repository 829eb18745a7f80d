"""Finds the TOSA operators that compute a layer: those between it and the layers before it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tosa_tools.ir.graph import Operator, Value


@dataclass(frozen=True)
class Segment:
    operators: list[Operator]  # The nearest to the result come first.
    sources: set[Value]  # Where it stops.

    @staticmethod
    def behind(results: Iterable[Value], stops: Collection[Value]) -> "Segment":
        """Walk back from the results until the nearest of `stops`."""
        operators, sources, pending = dict[Operator, None](), set[Value](), list(results)
        for value in pending:
            if value.data is None and value.producer and value.producer not in operators:
                operators[value.producer] = None
                for operand in value.producer.inputs:
                    if operand in stops:
                        sources.add(operand)
                    else:
                        pending.append(operand)
        return Segment(list(operators), sources)

    @property
    def kinds(self) -> set[str]:
        return {operator.kind for operator in self.operators}
