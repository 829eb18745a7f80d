"""Picks the trials that are worth offering beside the chosen one, and fills their gaps."""

from collections.abc import Sequence

from tosa_tools.search.bisection import Bisection, Trial
from tosa_tools.search.pareto import front, thinned
from tosa_tools.search.prediction.ranking import Ranking, as_db, levels_after

_MOST_OTHERS = 4
_APART = 0.02  # The share of the cost by which a file must differ, to be another choice.
_STEP_DB = 6.0
_USELESS_DB, _USELESS_POINTS = 10.0, 15.0


def _is_of_use(trial: Trial, has_max_drop: bool) -> bool:
    accuracy = trial.accuracy
    if has_max_drop and accuracy.answers:
        return accuracy.answers.drop < _USELESS_POINTS
    agrees = min(accuracy.agreement.values(), default=1) > 1 - _USELESS_POINTS / 100
    return min(accuracy.snr_db.values()) >= _USELESS_DB if accuracy.snr_db else agrees


def neighbors(
    chosen: Trial, tried: Sequence[Trial], search: Bisection, ranking: Ranking, has_max_drop: bool
) -> list[Trial]:
    """Return a few cheaper and dearer trials. Where the search left none, measure one more."""
    own, db = ranking.cost(chosen.levels), ranking.predicted_db(chosen.levels)
    shares = {x: ranking.cost(x.levels) / own - 1 for x in tried}
    found = [x for x in tried if abs(shares[x]) > _APART and _is_of_use(x, has_max_drop)]
    changes, groups = ranking.widenings(), [*chosen.levels]
    for side in (-1, 1):
        beyond = [i for i, x in enumerate(changes) if side * (x.cost / own - 1) > _APART]
        if not beyond or any(side * shares[x] > 0 for x in found):
            continue
        position = min(beyond, key=lambda i: abs(as_db(changes[i].noise) - db - side * _STEP_DB))
        trial = search.measure(levels_after(changes[: position + 1], groups))
        if trial and _is_of_use(trial, has_max_drop):
            shares[trial] = changes[position].cost / own - 1
            found.append(trial)
    unbeaten = front(found, lambda x: (shares[x], -x.merit))
    return thinned(unbeaten, lambda x: shares[x], _MOST_OTHERS)
