"""Orders the changes of precision by the noise that they remove for each cycle that they add."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tosa_tools.ir.graph import Block, Operator
from tosa_tools.quantizer.planning.groups import Group, Level, as_precisions
from tosa_tools.quantizer.planning.precision import Precision, Precisions
from tosa_tools.search.prediction.cost import CostModel

Noise = Mapping[Group, Mapping[Level, float]]
_LEAST_COST, _LEAST_NOISE = 1e-3, 1e-30
_LEAST_SAVING = 1e-4  # Of the whole cost.


@dataclass(frozen=True)
class Change:
    group: Group
    level: Level
    noise: float  # Predicted for the whole model, once this change and all before it are made.
    cost: float


def as_db(noise: float) -> float:
    return -10 * math.log10(max(noise, 1e-30))


class _Walk:
    """Holds one choice for each group, and the cost of each operator under those choices."""

    def __init__(
        self, block: Block, costs: CostModel, noise: Noise, levels: Mapping[Group, Level]
    ) -> None:
        self._costs, self._noise, self.chosen = costs, noise, dict(levels)
        start = as_precisions(self.chosen)
        self._activations, self._bits = dict(start.chosen), dict(start.weight_bits)
        self._precisions = Precisions(start.default, self._activations, self._bits)
        group_of = {value: group for group in noise for value in group.values}
        self._operators: defaultdict[Group, list[Operator]] = defaultdict(list)
        self.neighbours: defaultdict[Group, dict[Group, None]] = defaultdict(dict)
        for operator in block.operators:
            groups = {group_of[v]: None for v in costs.operands(operator) if v in group_of}
            for group in groups:
                self._operators[group].append(operator)
                self.neighbours[group] |= groups
        self.cost = sum(costs.total(operator, self._precisions) for operator in block.operators)

    @property
    def noise(self) -> float:
        return math.fsum(self._noise[group][level] for group, level in self.chosen.items())

    def _cost_at(self, group: Group, level: Level) -> float:
        """Set a group's level, and return the cost of the operators that it bears on."""
        if isinstance(level, Precision):
            self._activations |= dict.fromkeys(group.values, level)
        else:
            self._bits |= dict.fromkeys(group.values, level)
        return sum(self._costs.total(op, self._precisions) for op in self._operators[group])

    def best_step(self, group: Group) -> tuple[float, Level] | None:
        """Return the level with less noise that gains the most for its cost, and that gain."""
        noise, current = self._noise[group], self.chosen[group]
        quieter = [level for level in group.levels if noise[level] < noise[current]]
        costs = [self._cost_at(group, level) for level in (*quieter, current)]
        gains = [
            ((noise[current] - noise[level]) / max(cost - costs[-1], _LEAST_COST), level)
            for level, cost in zip(quieter, costs, strict=False)
        ]
        return max(gains, key=lambda each: each[0], default=None)

    def best_saving(self, group: Group, most_noise: float) -> tuple[float, Level] | None:
        """Return the cheaper level that saves the most for its noise, and that saving."""
        noise, current = self._noise[group], self.chosen[group]
        allowed = [level for level in group.levels if noise[level] - noise[current] <= most_noise]
        costs = [self._cost_at(group, level) for level in (*allowed, current)]
        savings = [
            ((costs[-1] - cost) / max(noise[level] - noise[current], _LEAST_NOISE), level)
            for level, cost in zip(allowed, costs, strict=False)
            if costs[-1] - cost > self.cost * _LEAST_SAVING
        ]
        return max(savings, key=lambda each: each[0], default=None)

    def change(self, group: Group, level: Level) -> Change:
        self.cost -= self._cost_at(group, self.chosen[group])
        self.cost += self._cost_at(group, level)
        self.chosen[group] = level
        return Change(group, level, self.noise, self.cost)


@dataclass(frozen=True)
class Ranking:
    block: Block
    costs: CostModel
    noise: Noise

    def cost(self, levels: Mapping[Group, Level]) -> float:
        precisions = as_precisions(levels)
        return sum(self.costs.total(operator, precisions) for operator in self.block.operators)

    def predicted_db(self, levels: Mapping[Group, Level]) -> float:
        return as_db(math.fsum(self.noise[group][level] for group, level in levels.items()))

    def widenings(self) -> list[Change]:
        """Return the changes that lead from the cheapest precisions to the most accurate.

        The first changes nothing. The last ones widen what showed no noise, since a gradient is
        blind to some errors.
        """
        groups = [*self.noise]
        walk = _Walk(self.block, self.costs, self.noise, levels_after([], groups))
        changes = [walk.change(groups[0], groups[0].levels[0])]
        steps = {group: walk.best_step(group) for group in groups}
        while open_steps := [(step, group) for group, step in steps.items() if step]:
            (_, level), group = max(open_steps, key=lambda each: each[0][0])
            changes.append(walk.change(group, level))
            steps |= {each: walk.best_step(each) for each in (group, *walk.neighbours[group])}
        unfinished = [group for group in groups if walk.chosen[group] != group.levels[-1]]
        return changes + [walk.change(group, group.levels[-1]) for group in unfinished]

    def narrowings(
        self, levels: Mapping[Group, Level], kept: Collection[Group], spare_db: float
    ) -> list[Change]:
        """Return the changes that save the most for so much noise. The first changes nothing."""
        walk = _Walk(self.block, self.costs, self.noise, levels)
        most, changes = (
            walk.noise * 10 ** (spare_db / 10),
            [walk.change(*next(iter(levels.items())))],
        )
        steps = {group: walk.best_saving(group, most - walk.noise) for group in levels}
        while open_steps := [(x, group) for group, x in steps.items() if x and group not in kept]:
            step, group = max(open_steps, key=lambda each: each[0][0])
            # Earlier changes may have used up the noise that this one counted on.
            if step == walk.best_saving(group, most - walk.noise):
                changes.append(walk.change(group, step[1]))
            for each in (group, *walk.neighbours[group]):
                steps[each] = walk.best_saving(each, most - walk.noise)
        return changes


def levels_after(changes: Sequence[Change], groups: Sequence[Group]) -> dict[Group, Level]:
    cheapest: dict[Group, Level] = {group: group.levels[0] for group in groups}
    return cheapest | {change.group: change.level for change in changes}
