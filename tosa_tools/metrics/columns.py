"""Finds the columns of an output that hold different quantities, such as pascals and degrees."""

import numpy as np

from tosa_tools.metrics.elements import FEWEST_SAMPLES, FP32_ROUNDING, ElementStatistics
from tosa_tools.spec.types import Array, Shape

_SPREAD_RATIO = 10
_APART = 2  # Two means are far apart if so many deviations about each do not overlap.
# A model predicts at most about so many different quantities. More columns are features or bins.
MOST_QUANTITIES = 32
_FALSE_ALARMS = 0.05
_DEAD_SHARE = 1e-3  # Of the median spread. Training leaves a few features as good as unused.
_SUM_TOLERANCE = 0.05  # Quantised probabilities do not sum to 1 exactly.


def column_axes(shape: Shape) -> list[int]:
    """Return the axes along which quantities may differ: the last, the channels, any short one."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    return [axis for axis in long if axis in (1, long[-1]) or shape[axis] <= MOST_QUANTITIES]


def is_short_list(shape: Shape, elements: Array) -> bool:
    """Return whether each of these elements may have a meaning of its own, unlike a pixel."""
    return elements.size <= MOST_QUANTITIES and sum(size > 1 for size in shape) == 1


def group_columns(statistics: ElementStatistics, elements: Array, axis: int) -> Array:
    """Number these elements from 0, by the quantity that their column along `axis` holds."""
    shape = statistics.shape
    positions = elements // int(np.prod(shape[axis + 1 :])) % shape[axis]
    columns = np.unique(positions, return_inverse=True)[1]
    sizes = np.bincount(columns)

    def by_column(values: Array) -> Array:
        return np.asarray(np.bincount(columns, values[elements]) / sizes)

    means, spreads = by_column(statistics.mean), np.sqrt(by_column(statistics.variance))
    groups = np.zeros(len(sizes), int)
    is_share = abs(means.sum() - 1) < _SUM_TOLERANCE and not statistics.is_negative[elements].any()
    if is_share and statistics.has_steady_sum(statistics.pieces[elements[0]]):
        return groups[columns]
    # Any other column stays with the widest, since its spread says nothing about its unit.
    is_telling = spreads > FP32_ROUNDING * np.abs(means)
    is_seen = np.bincount(columns, statistics.nonzero[elements]) >= FEWEST_SAMPLES
    is_telling &= is_seen | (spreads == spreads.max())
    if len(sizes) > MOST_QUANTITIES:
        is_telling &= by_column(statistics.nonzero) > statistics.samples / 2
        is_telling &= spreads > _DEAD_SHARE * np.median(spreads)
    if is_telling.any():
        # From few values, one spread of many comes out this much too small by chance.
        doubt = (len(sizes) / _FALSE_ALARMS) ** (1 / ((statistics.samples - 1) * sizes.min()))
        groups[is_telling] = _by_mean_and_spread(means[is_telling], spreads[is_telling], doubt)
        groups[~is_telling] = groups[is_telling][spreads[is_telling].argmax()]
    return groups[columns]


def _by_mean_and_spread(means: Array, spreads: Array, doubt: float) -> Array:
    ratio = max(_SPREAD_RATIO, 4 * doubt)
    order = np.argsort(means)
    gaps = np.diff(means[order]) / (spreads[order][1:] + spreads[order][:-1]) / doubt
    widest = np.argsort(-gaps)[: MOST_QUANTITIES - 1]
    groups, count = np.zeros(len(means), int), 0
    for members in np.split(order, np.sort(widest[gaps[widest] > _APART]) + 1):
        while members.size:
            is_alike = spreads[members] * ratio >= spreads[members].max()
            groups[members[is_alike]], count, members = count, count + 1, members[~is_alike]
    return groups
