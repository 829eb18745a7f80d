"""Finds the cheapest precisions at which the outputs reach a goal.

The predicted noise puts all changes in one order. Real trials then find how many are needed.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from tosa_tools.metrics.goal import Goal
from tosa_tools.pipeline.accuracy import Accuracy
from tosa_tools.quantizer.planning.groups import Group, Level, as_precisions
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.search.ranking import Change, as_db, levels_after

MOST_TRIALS = 8
STANDARD_ERRORS = 2  # The margin of a file that passes, so that other samples pass too.
_CLOSE_COST = 1.005  # The search ends once nothing untried could be cheaper by more than this.
_AIM_DB = 0.2  # Above the goal, so that a good guess passes.

# Lowers the model and measures it. Returns None if it has no valid file at these precisions.
Try = Callable[[Precisions], Accuracy | None]


@dataclass(frozen=True)
class Trial:
    levels: Mapping[Group, Level]
    precisions: Precisions
    accuracy: Accuracy


def search(
    groups: Sequence[Group],
    changes: Sequence[Change],
    attempt: Try,
    outputs: Collection[str],
    goal: Goal,
) -> Trial | None:
    """Return the cheapest trial that reaches the goal, or else the most accurate, if any ran."""
    min_snr = goal.min_snr
    trials: dict[int, Trial] = {}
    cheapest = min(range(len(changes)), key=lambda position: changes[position].cost)
    failing, passing, offset = cheapest - 1, len(changes), 0.0  # Positions in `changes`.
    for remaining in reversed(range(MOST_TRIALS)):
        between = range(failing + 1, passing)
        if not between or (
            passing in trials and changes[passing].cost <= changes[between[0]].cost * _CLOSE_COST
        ):
            break
        promising = (i for i in between if as_db(changes[i].noise) + offset >= min_snr + _AIM_DB)
        position = next(promising, between[-1])
        if passing not in trials and not remaining:
            position = between[-1]
        elif passing in trials and failing >= 0:  # A poor prediction must not stall the search.
            position = min(
                max(position, between[len(between) // 4]), between[len(between) * 3 // 4]
            )
        levels = levels_after(changes[: position + 1], groups)
        if (accuracy := attempt(precisions := as_precisions(levels))) is None:
            failing, offset = position, offset - 12
            continue
        trials[position] = Trial(levels, precisions, accuracy)
        margin = accuracy.margin(goal, outputs, STANDARD_ERRORS)
        offset = min(max(min_snr + margin, -20), 200) - as_db(changes[position].noise)
        if margin >= 0:
            passing = position
        else:
            failing = position
            if passing not in trials:  # Each miss makes the next step bolder.
                offset -= 2 ** (MOST_TRIALS - remaining - 2) - 0.5
    latest_first = sorted(trials, reverse=True)  # Of equals, the one with the most bits.
    best = max(latest_first, key=lambda at: trials[at].accuracy.margin(goal, outputs), default=-1)
    return trials.get(passing) or trials.get(best)
