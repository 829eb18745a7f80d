"""Finds the cheapest precisions at which the outputs reach a goal.

The predicted noise puts all changes in one order. Real trials then find how many are needed.
The last of them may have gained more than was needed, so others are then undone.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tosa_tools.devices.ethos_u.cheap_forms import SMALL_TENSOR
from tosa_tools.metrics.goal import Goal
from tosa_tools.pipeline.accuracy import Accuracy
from tosa_tools.quantizer.planning.groups import Group, Level, as_precisions
from tosa_tools.quantizer.planning.precision import Precision, Precisions
from tosa_tools.search.prediction.ranking import Change, Ranking, as_db, levels_after

MOST_TRIALS = 14
_MOST_BISECTIONS, _MOST_RETRIES, _MOST_NARROWINGS = 8, 6, 6
STANDARD_ERRORS = 2  # The margin of a file that passes, so that other samples pass too.
_CLOSE_COST = 1.005  # The search ends once nothing untried could be cheaper by more than this.
_AIM_DB = 0.2  # Above the goal, so that a good guess passes.
_WIDE_DOUBT_DB = 2.0  # Standard errors as large as this come from a few events.
_MOST_SPARE_DB, _SPARE_AFTER_A_MISS = 30.0, 0.7

# Lowers the model and measures it. Returns None if it has no valid file at these precisions.
Try = Callable[[Mapping[Group, Level]], Accuracy | None]


@dataclass(frozen=True, eq=False)
class Trial:
    levels: Mapping[Group, Level]
    precisions: Precisions
    accuracy: Accuracy
    margin: float  # In dB above the goal, less the standard errors.

    @property
    def merit(self) -> float:
        """Return the figure that orders trials most steadily."""
        return min((self.accuracy.snr_db or self.accuracy.agreement).values(), default=0)


def _nearly_free(changes: Sequence[Change]) -> int:
    """Count the changes after the first that cost next to nothing. Other data may need them."""
    for count, change in enumerate(changes[1:]):
        # The cost model cannot tell what more bits in a large tensor do to Vela's schedule.
        is_wider = isinstance(level := change.level, Precision) and not level.is_8_bit
        is_large = any(value.size > SMALL_TENSOR for value in change.group.values)
        if (is_wider and is_large) or change.cost > changes[0].cost * _CLOSE_COST:
            return count
    return len(changes) - 1


class Bisection:
    def __init__(
        self, attempt: Try, outputs: Collection[str], goal: Goal, has_states: bool
    ) -> None:
        self._attempt, self._outputs, self._goal = attempt, outputs, goal
        self._retries, self._left = _MOST_RETRIES * has_states, MOST_TRIALS
        self.tried: list[Trial] = []
        self._doubtful: list[Trial] = []
        self._needed: set[Group] = set()  # Without the last changes of these, a trial failed.

    def measure(self, levels: Mapping[Group, Level]) -> Trial | None:
        self._left -= 1
        if (accuracy := self._attempt(levels)) is None:
            return None
        precisions = as_precisions(levels)
        self.tried.append(
            Trial(levels, precisions, accuracy, self._margin(accuracy, STANDARD_ERRORS))
        )
        return self.tried[-1]

    def _margin(self, accuracy: Accuracy, errors: float = 0) -> float:
        return accuracy.margin(self._goal, self._outputs, errors)

    def first_guess(self, groups: Sequence[Group], changes: Sequence[Change]) -> dict[Group, Level]:
        """Return the levels that `search` tries first."""
        cheapest = min(range(len(changes)), key=lambda position: changes[position].cost)
        position = self._promising(changes, range(cheapest, len(changes)), 0)
        return levels_after(changes[: position + _nearly_free(changes[position:]) + 1], groups)

    def _promising(self, changes: Sequence[Change], between: range, offset: float) -> int:
        aim = self._goal.min_snr + _AIM_DB
        return next((i for i in between if as_db(changes[i].noise) + offset >= aim), between[-1])

    def search(self, groups: Sequence[Group], changes: Sequence[Change]) -> list[Trial]:
        """Return the trials that reach the goal, the cheapest last, or else the most accurate."""
        min_snr = self._goal.min_snr
        trials: dict[int, Trial] = {}
        cheapest = min(range(len(changes)), key=lambda position: changes[position].cost)
        failing, passing, offset = cheapest - 1, len(changes), 0.0  # Positions in `changes`.
        for remaining in reversed(range(_MOST_BISECTIONS)):
            between = range(failing + 1, passing)
            if not between or (
                passing in trials
                and changes[passing].cost <= changes[between[0]].cost * _CLOSE_COST
            ):
                break
            position = self._promising(changes, between, offset)
            if passing not in trials and not remaining:
                position = between[-1]
            elif passing in trials and failing >= 0:  # A poor prediction must not stall the search.
                position = min(
                    max(position, between[len(between) // 4]), between[len(between) * 3 // 4]
                )
            position += _nearly_free(changes[position : between.stop])
            if (trial := self.measure(levels_after(changes[: position + 1], groups))) is None:
                failing, offset = position, offset - 12
                continue
            trials[position] = trial
            offset = min(max(min_snr + trial.margin, -20), 200) - as_db(changes[position].noise)
            if trial.margin >= 0:
                passing = position
            elif retried := self._retry(trial, groups, changes[:position], failing):
                passing, trials[retried[0]] = retried
                break
            else:
                failing = position
                if passing not in trials:  # Each miss makes the next step bolder.
                    offset -= 2 ** (_MOST_BISECTIONS - remaining - 2) - 0.5
        latest_first = [trials[at] for at in sorted(trials, reverse=True)]
        if passing not in trials:  # Of equals, the one with the most bits.
            return sorted(latest_first, key=lambda trial: -self._margin(trial.accuracy))[:1]
        self._needed = {change.group for change in changes[failing + 1 : passing + 1]}
        return [self._with_doubts(trial) for trial in latest_first if trial.margin >= 0]

    def _is_doubtful(self, trial: Trial) -> bool:
        """Return whether it reaches the goal, and only a few events leave that in doubt."""
        seen = self._margin(trial.accuracy)
        return seen >= 0 and trial.margin < min(seen - _WIDE_DOUBT_DB, 0)

    def _retry(
        self, missed: Trial, groups: Sequence[Group], changes: Sequence[Change], failing: int
    ) -> tuple[int, Trial] | None:
        """Try the cheaper neighbours of a doubtful trial.

        Any rounding can tip a state onto another course, so more bits are no sure cure for that.
        """
        if not (self._retries and self._is_doubtful(missed)):
            return None
        self._doubtful.append(missed)
        untried = [
            at
            for at in range(failing + 1, len(changes))
            if changes[at].cost > changes[at - 1].cost * _CLOSE_COST
        ]
        upper = len(changes)
        while untried and self._retries:
            self._retries -= 1
            below = [at for at in untried if at < upper] or untried[:1]
            untried.remove(position := below[len(below) // 2])
            trial = self.measure(levels_after(changes[: position + 1], groups))
            if trial and trial.margin >= 0:
                return position, trial
            if trial and self._is_doubtful(trial):
                self._doubtful.append(trial)
                upper = min(upper, position)
            else:
                untried = [at for at in untried if at > position]
        return None

    def _with_doubts(self, trial: Trial) -> Trial:
        """Report no more than a doubtful trial gave, unless the file has as many bits as that."""
        for other in self._doubtful:
            if not all(
                g.levels.index(x) >= g.levels.index(other.levels[g])
                for g, x in trial.levels.items()
            ):
                trial = replace(trial, accuracy=trial.accuracy.with_run(other.accuracy))
        return trial

    def narrow(self, start: Trial, ranking: Ranking) -> list[Trial]:
        """Spend the accuracy that a trial has to spare, and return the cheaper trials that pass."""
        found, suspects, spare = [start], set[Group](), start.margin
        for _ in range(min(_MOST_NARROWINGS, self._left)):
            # What was doubtful shows how little there may be to spare.
            levels = found[-1].levels
            spare = min(spare, self._margin(found[-1].accuracy), _MOST_SPARE_DB)
            # What the search found to be needed goes last. One unlucky trial may have said so.
            plans = (
                ranking.narrowings(levels, x, spare - _AIM_DB)
                for x in (suspects | self._needed, suspects)
            )
            worthwhile = (plan for plan in plans if plan[0].cost > plan[-1].cost * _CLOSE_COST)
            if spare <= _AIM_DB or not (changes := next(worthwhile, [])[1:]):
                break
            trial = self.measure({**levels, **{change.group: change.level for change in changes}})
            if trial and trial.margin >= 0:
                found.append(self._with_doubts(trial))
                spare = trial.margin
            else:  # The prediction is most likely wrong where it saw the least noise.
                suspects.add(changes[0].group)
                spare *= _SPARE_AFTER_A_MISS
        return found[1:]
