"""Finds the operators whose narrowing loses the most accuracy, by bisection."""

from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tosa_tools.ir.graph import Operator
from tosa_tools.ir.groups import DisjointSets
from tosa_tools.quantizer.float16.narrowing import Narrower
from tosa_tools.quantizer.float16.rules import weights_of

MOST_TRIALS = 64
# Returns the worst output's noise with only these operators narrowed. 1 is the most allowed.
Noise = Callable[[set[Operator]], float]
_WORTH_CHECKING = 2.0  # The noises of parts only roughly add up to that of the whole.


class _Part(NamedTuple):
    noise: float
    units: Sequence[list[Operator]]

    @property
    def operators(self) -> set[Operator]:
        return {operator for unit in self.units for operator in unit}


def shrinking_choices(
    chosen: list[Operator], narrower: Narrower, noise: Noise
) -> Iterator[set[Operator]]:
    """Yield ever fewer of the operators, for the caller to check. The last choice is empty.

    The noisiest part is halved until it is one operator, which is then left out. Once the trials
    are used up, whole parts are left out.
    """
    yield set(chosen)
    parts, trials = [_Part(float("inf"), _units(chosen, narrower))], 0
    while parts:
        units = parts.pop().units
        if len(units) > 1 and trials < MOST_TRIALS:
            for half in (units[: len(units) // 2], units[len(units) // 2 :]):
                measured = _Part(noise(_Part(0, half).operators), half)
                insort(parts, measured, key=lambda part: part.noise)
            trials += 2
        elif _may_pass(parts):
            yield set().union(*(part.operators for part in parts))


def _may_pass(parts: list[_Part]) -> bool:
    return sum(part.noise for part in parts) <= _WORTH_CHECKING


def _units(operators: list[Operator], narrower: Narrower) -> list[list[Operator]]:
    """Group the operators that share weights, which would otherwise be stored in both types."""
    sets = DisjointSets()
    for operator in operators:
        sets.join(operator, *map(narrower.constant, weights_of(operator)))
    return sets.partition(operators)
