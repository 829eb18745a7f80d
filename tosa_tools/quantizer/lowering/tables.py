"""Fits INT16 tables to any function of one tensor.

An INT16 table has 512 straight pieces, which is too few where a function is steep, as a square
root is near zero. Further tables then hold what is still missing, each over a narrower window
with zeros at both ends, and the results are added up. That needs no operator that an NPU lacks.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.ir.quant_params import Range
from tosa_tools.quantizer.analysis.functions import ElementwiseFunction, sample_points
from tosa_tools.quantizer.errors import NoIntegerForm, require_known
from tosa_tools.quantizer.params import power_of_two_above
from tosa_tools.spec.types import Array
from tosa_tools.support.messages import Message, Option

Function = Callable[[Array], Array]

_KNOTS = np.linspace(-1, 1, 513)
_MOST_TABLES = 6
_FINEST_WINDOW = 2.0**-22  # Of the first table's; INT32 cannot resolve much less.
_FLAT = 2.0**-17  # Of a function's peak: a change that no table can show.


@dataclass(frozen=True, eq=False)
class Table:
    """Holds 513 entries, evenly spaced from `center - radius` to `center + radius`."""

    center: float
    radius: float
    entries: Array
    scale: float

    @staticmethod
    def of(function: Function, center: float, radius: float) -> "Table":
        wanted = values_on(function, center + radius * _KNOTS)
        # TABLE also requires that each step between two entries fits INT16.
        scale = (max(np.abs(wanted).max(), np.abs(np.diff(wanted)).max() * 1.0001) or 1) / 32767
        return Table(center, radius, np.rint(wanted / scale), float(scale))

    def flattened(self, center: float, radius: float, domain: Range) -> "Table":
        """Make the table as flat as can be inside a window that a finer table takes over.

        Its index is rounded to 16 bits, and a steep slope would turn that into an error.
        """
        knots = self.center + self.radius * _KNOTS
        inside = np.flatnonzero(np.abs(knots - center) <= radius * (1 + 1e-9))
        first, last = self.entries[inside[[0, -1]]]
        if abs(last - first) <= 32767 and knots[inside[1]] < domain.low:
            first = last
        elif abs(last - first) <= 32767 and knots[inside[-2]] > domain.high:
            last = first
        entries = self.entries.copy()
        entries[inside[1:-1]] = np.rint(np.linspace(first, last, len(inside)))[1:-1]
        return replace(self, entries=entries)

    def __call__(self, x: Array) -> Array:
        knots = self.center + self.radius * _KNOTS
        return np.asarray(np.interp(x, knots, self.entries * self.scale))


def values_on(function: Function, points: Array) -> Array:
    values = function(points)
    if not np.isfinite(values).all():
        at = points[~np.isfinite(values)][0]
        raise NoIntegerForm(f"it has no finite value at {at:.6g}, which is in its input's range")
    return values


def active_domain(function: Function, domain: Range) -> Range:
    """Return the domain without the ends over which the function is flat, as tanh is beyond 6."""
    points = sample_points(require_known(domain))
    values = values_on(function, points)
    flat = _FLAT * np.abs(values).max()
    first, last = (np.flatnonzero(np.abs(values - end) > flat) for end in (values[0], values[-1]))
    if not first.size or not last.size:
        return domain
    low, high = points[first[0] - 1], points[last[-1] + 1]
    return Range(float(min(low, high)), float(max(low, high)))


@dataclass(frozen=True)
class Tolerance:
    relative: float  # Of each result.
    absolute: float | None = None  # If given, it holds instead.
    small: float = 1 / 8  # Of the peak. Smaller results are allowed the error of one of that size.

    def at(self, exact: Array) -> Array:
        sizes = np.maximum(np.abs(exact), np.abs(exact).max(initial=0) * self.small)
        return np.asarray(self.absolute or sizes * self.relative)


def fit_tables(
    function: Function, domain: Range, radius: float, tolerance: Tolerance
) -> list[Table]:
    """Return tables whose sum follows the function. The first spans `radius` around zero."""
    points = sample_points(domain)
    exact = values_on(function, points)
    peak = np.abs(exact).max()
    allowed = tolerance.at(exact)
    whole = sample_points(Range(-radius, radius))
    # Stopping at the domain's end would make a kink, so a function that stays tame goes on.
    tame = domain.low < 0 < domain.high and (np.abs(function(whole)) <= 4 * peak).all()
    ends = Range() if tame else domain
    tables = [Table.of(lambda x: function(x.clip(*ends)), 0, radius)]

    def missing(x: Array) -> Array:
        rest = function(x.clip(*ends)) - sum(table(x) for table in tables)
        rest[[0, -1]] = 0
        return np.asarray(rest)

    while len(tables) < _MOST_TABLES:
        errors = np.abs(exact - sum(table(points) for table in tables))
        excess = errors / np.maximum(allowed, 1e-300)
        if excess.max() <= 1 or (window := _window(tables, points, excess)) is None:
            break
        outer, center, radius = window
        tables[tables.index(outer)] = outer.flattened(center, radius, domain)
        tables.append(Table.of(missing, center, radius))
    even = np.linspace(*domain, 4099)
    if np.std(function(even) - sum(table(even) for table in tables)) > peak / 128:
        way_on = "narrow its input's range in the model, or cut the model before it with "
        reason = "its function jumps or swings too often for a table"
        raise NoIntegerForm(reason, Message(way_on, Option("outputs")))
    return tables


class TableFitter:
    """Fits each function once, however many steps of a sequence use it."""

    def __init__(self) -> None:
        self._peaks: dict[Hashable, float] = {}
        self._domains: dict[Hashable, Range] = {}
        self._tables: dict[Hashable, list[Table]] = {}

    def _peak(self, function: ElementwiseFunction, domain: Range) -> float:
        if (key := (function.formula, domain)) not in self._peaks:
            self._peaks[key] = float(np.abs(function(sample_points(require_known(domain)))).max())
        return self._peaks[key]

    def domain(self, function: ElementwiseFunction, candidates: Sequence[Range]) -> Range:
        """Pick the widest of some nested ranges on which the function stays near its usual size."""
        usual = self._peak(function, candidates[-1])
        tame = (each for each in candidates if self._peak(function, each) <= 16 * usual)
        chosen = next(tame, candidates[-1])
        if (key := (function.formula, chosen)) not in self._domains:
            self._domains[key] = active_domain(function, chosen)
        return self._domains[key]

    def fit(
        self, function: ElementwiseFunction, domain: Range, radius: float, tolerance: Tolerance
    ) -> list[Table]:
        if (key := (function.formula, domain, radius, tolerance)) not in self._tables:
            self._tables[key] = fit_tables(function, domain, radius, tolerance)
        return self._tables[key]


def _window(tables: list[Table], points: Array, excess: Array) -> tuple[Table, float, float] | None:
    """Choose a narrower window around the worst error, whose knots include its outer table's.

    Return that outer table, and the window's centre and radius.
    """
    at = points[excess.argmax()]
    outer = min((t for t in tables if abs(at - t.center) <= t.radius), key=lambda t: t.radius)
    piece = outer.radius / 256
    bad = points[(excess > 1) & (np.abs(points - outer.center) <= outer.radius)]
    if (extent := np.abs(bad).max()) <= outer.radius / 4:  # A window at zero needs no subtraction.
        center, radius = 0.0, max(extent, 4 * piece)
    elif (extent := (bad[-1] - bad[0]) / 2 + piece) <= outer.radius / 4:
        center, radius = (bad[0] + bad[-1]) / 2, max(extent, 4 * piece)
    else:
        center, radius = at, outer.radius / 4
    radius = outer.radius * power_of_two_above(radius / outer.radius)
    if radius < tables[0].radius * _FINEST_WINDOW:
        return None
    return outer, round(center / piece) * piece, radius
