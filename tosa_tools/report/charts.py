"""Computes the coordinates of the charts that `templates/charts.html` draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.spec.types import Array

_MOST_POINTS, _MOST_DOTS, _MOST_NAMES, _MOST_DECADES, _MOST_BINS = 1000, 150, 14, 12, 41


@dataclass(frozen=True)
class Series:
    name: str
    errors: Sequence[float | None]  # None leaves a gap.
    has_line: bool = True

    @property
    def points(self) -> list[tuple[float, int]]:
        """Return the errors to draw, with their columns. A long series keeps only its peaks."""
        known = [(error, index) for index, error in enumerate(self.errors) if error is not None]
        stride = math.ceil(len(known) / _MOST_POINTS) or 1
        return [max(known[start : start + stride]) for start in range(0, len(known), stride)]

    @property
    def dot_radius(self) -> float | None:
        """Return None for a line that has too many points to show them."""
        count = len(self.points)
        if count < 60:
            return 3.5 if self.has_line else 6
        return None if self.has_line and count > _MOST_DOTS else 2.5


class ErrorPlot:
    """Has a column for each label, and a log axis of whole decades.

    Zero lies below the decades, and infinity at the top.
    """

    width, height = 1040, 250
    left, right, top, bottom = 56, 1020, 26, 220

    def __init__(self, labels: Sequence[str], series: Sequence[Series]) -> None:
        self.labels, self.series = labels, series
        self.named_columns = range(0, len(labels), math.ceil(len(labels) / _MOST_NAMES))
        self.name_length = 140 // min(len(labels), _MOST_NAMES)
        errors = (error for each in series for error in each.errors if error is not None)
        powers = [math.log10(error) for error in errors if 0 < error < math.inf] or [0]
        self._high = math.floor(max(powers)) + 1
        self._low = max(math.floor(min(powers)), self._high - _MOST_DECADES)
        self._zero = self._low - (self._high - self._low) / 8

    def x(self, column: int) -> float:
        return round(self.left + (column + 0.5) / len(self.labels) * (self.right - self.left), 1)

    def y(self, error: float) -> float:
        power = min(max(math.log10(error), self._low), self._high) if error > 0 else self._zero
        share = (self._high - power) / (self._high - self._zero)
        return round(self.top + share * (self.bottom - self.top), 1)

    def gridlines(self) -> list[tuple[float, str]]:
        step = 2 if self._high - self._low > 8 else 1
        powers = range(self._high, self._low - 1, -step)
        labels = ["0", *(f"1e{power}" if power else "1" for power in powers)]
        return [(self.y(float(label)), label) for label in labels]

    def polyline(self, series: Series) -> str:
        return " ".join(f"{self.x(column)},{self.y(error)}" for error, column in series.points)


@dataclass(frozen=True)
class Histogram:
    low: float
    high: float
    paths: list[str]  # The outline of each array's bars.


def histograms(reference: Array, candidate: Array) -> tuple[Histogram, Histogram] | None:
    """Return a histogram of both arrays and one of their difference, over the finite pairs."""
    wanted, got = (x.astype(np.float64).ravel() for x in (reference, candidate))
    with np.errstate(all="ignore"):
        finite = np.isfinite(got - wanted)
    wanted, got = wanted[finite], got[finite]
    if not wanted.size:
        return None
    error = got - wanted
    low, high = min(wanted.min(), got.min()), max(wanted.max(), got.max())
    bound = abs(error).max()
    return _histogram([wanted, got], low, high), _histogram([error], -bound, bound)


def _histogram(arrays: list[Array], low: float, high: float) -> Histogram:
    size = arrays[0].size
    bins = min(max(7, math.isqrt(4 * size) | 1), _MOST_BINS)  # Odd, so that zero is centred.
    width, counts = high / 2 - low / 2, []  # Halved, so that it cannot overflow.
    for array in arrays:
        shares = (array / 2 - low / 2) / width if width else np.full(size, 0.5)
        counts.append(np.bincount((shares * bins).clip(0, bins - 1).astype(int), minlength=bins))
    heights = np.sqrt(np.divide(counts, np.max(counts))) * 80  # The root keeps outliers visible.
    steps = ("".join(f"V{88 - each:.1f}h{246 / bins:.2f}" for each in row) for row in heights)
    return Histogram(low, high, [f"M2 88{outline}V88z" for outline in steps])


class ScatterPlot:
    """Has linear axes that enclose the points, with round numbers on them."""

    width, height = 330, 220
    left, right, top, bottom = 46, 314, 12, 180

    def __init__(self, xs: Sequence[float], ys: Sequence[float]) -> None:
        self.x_ticks, self.y_ticks = _ticks(xs), _ticks(ys)
        self.points = [(self.x(x), self.y(y)) for x, y in zip(xs, ys, strict=True)]

    def x(self, value: float) -> float:
        ends = self.x_ticks[0], self.x_ticks[-1]
        return round(float(np.interp(value, ends, (self.left, self.right))), 1)

    def y(self, value: float) -> float:
        ends = self.y_ticks[0], self.y_ticks[-1]
        return round(float(np.interp(value, ends, (self.bottom, self.top))), 1)


def _ticks(values: Sequence[float]) -> list[float]:
    finite = [value for value in values if math.isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)
    span = max(high - low, abs(high) / 100) or 1
    power = 10.0 ** math.floor(math.log10(span / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 4 >= span)
    first, last = math.floor(low / step - 0.1), math.ceil(high / step + 0.1)
    return [round(count * step, 9) for count in range(first, last + 1)]
