"""Matches the rows of a padded output, such as boxes, whatever their order."""

import numpy as np

from tosa_tools.metrics.goal import Goal
from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.spec.types import Array

_LEAST_OVERLAP = 0.8  # Intersection over union.
_CORNERS = 4
_MOST_PAIRS = 1 << 22  # Of elements. Longer lists are compared in their order.


def unmatched(wanted: Array, got: Array, roles: OutputRoles, goal: Goal) -> tuple[int, int]:
    """Return how many rows of both have no partner in the other, and how many there are."""
    if roles.padded_axis is None:  # It is a count.
        return int(np.abs(wanted - got).sum()), int(np.abs(wanted).sum() + np.abs(got).sum())
    a, b = (_rows(x, roles.padded_axis) for x in (wanted, got))
    is_whole = (a == np.rint(a)).all(0)
    sizes = np.sqrt(np.square(a).sum(0) / max(len(a), 1))
    tolerances = np.where(is_whole, 0.5, sizes * goal.selected_share)
    if a.size * len(b) > _MOST_PAIRS:
        count = min(len(a), len(b))
        same = int((np.abs(a[:count] - b[:count]) <= tolerances).all(1).sum())
        return len(a) + len(b) - 2 * same, len(a) + len(b)
    are_boxes = a.shape[1] == _CORNERS and not is_whole.all() and (a[:, 2:] > a[:, :2]).all()
    fits = (
        _overlaps(a, b) >= _LEAST_OVERLAP
        if are_boxes
        else (np.abs(a[:, None] - b) <= tolerances).all(2)
    )
    is_free = np.ones(len(b), bool)
    for partners in fits:
        is_free[np.flatnonzero(partners & is_free)[:1]] = False
    return len(a) - len(b) + 2 * int(is_free.sum()), len(a) + len(b)


def _rows(padded: Array, axis: int) -> Array:
    rows = np.moveaxis(padded, axis, 0).reshape(padded.shape[axis], -1).astype(np.float64)
    return rows[: np.flatnonzero(rows.any(1)).max(initial=-1) + 1]


def _overlaps(a: Array, b: Array) -> Array:
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared, (first, second) = (
        sides.clip(0).prod(2),
        (np.abs(x[:, 2:] - x[:, :2]).prod(1) for x in (a, b)),
    )
    return np.asarray(shared / (first[:, None] + second - shared))
