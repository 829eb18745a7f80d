"""Refuses a first row that could be a header of numbers, and a last row that could be a total."""

import numpy as np

from tosa_tools.data.tables.layout import Table
from tosa_tools.data.tables.numbers import is_whole
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import UsageError
from tosa_tools.support.messages import Message, Option

_COINCIDENCE = 0.01  # What a sample would show less often than this is taken as a sign.
_FEWEST_TO_COMPARE = 6  # Fewer values than this rise, or add up, by chance.
_FAR = 5  # In multiples of the distance between a column's least and greatest value.


@np.errstate(all="ignore")
def check_first_row(table: Table, columns: list[int], values: Array) -> None:
    """Names such as wavelengths, years or channels are all different, and unlike the data."""
    first, below, width = values[0], values[1:], len(columns)
    if not len(below) or len(set(first)) < width:
        return
    whole = np.array([[is_whole(row[i]) for i in columns] for row in table.rows.values()])
    steps = np.diff(values)
    in_order = (steps > 0).all(axis=1) | (steps < 0).all(axis=1)
    is_long_or_even = width >= _FEWEST_TO_COMPARE or (width > 2 and np.ptp(steps[0]) < 1e-9)
    is_far = abs(first - np.median(below, axis=0)) > _FAR * np.ptp(below, axis=0)
    if (
        (width > 1 and np.array_equal(first, range(width)))
        or (whole[0].all() and whole[1:].mean() ** width < _COINCIDENCE)
        or (is_long_or_even and in_order[0] and in_order[1:].mean() < 0.5)
        or (width > 1 and len(below) > 2 and is_far.all())
    ):
        doubt = f"{table.path}: line {min(table.rows)} could be a sample, or a header of numbers"
        choice = Option("header", True), " or ", Option("header", False)
        raise UsageError(Message(doubt, "; give ", *choice))


@np.errstate(all="ignore")
def check_last_row(table: Table, values: Array) -> None:
    last, above = values[-1], values[:-1]
    if len(above) < 2 or np.count_nonzero(above) < _FEWEST_TO_COMPARE or not last.any():
        return
    if np.isfinite(last).all() and np.allclose(above.sum(axis=0), last, atol=0):
        raise UsageError(
            f"{table.path}: line {max(table.rows)} is the sum of the others; "
            "remove it if it is a total, or give the data as an array if it is not"
        )
