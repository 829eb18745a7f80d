"""Any function of one tensor, as TABLE.

An INT16 table has 512 straight pieces, which is too few where a function is steep, as a square
root is near zero. Further tables then hold what is still missing, each over a narrower window
with zeros at both ends, and the results are added up. That needs no operator that an NPU lacks.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.ir.builder import constant
from tosa_tools.quantizer.chains import Chain
from tosa_tools.quantizer.fixed import Arithmetic, Fixed
from tosa_tools.quantizer.grids import Grid, NotInteger, Range, power_of_two_above
from tosa_tools.spec.types import Array, DType

Function = Callable[[Array], Array]

_KNOTS = np.linspace(-1, 1, 513)
_MOST_TABLES = 6
_FINEST_WINDOW = 2.0**-22  # Of the first table's; INT32 cannot resolve much less.
_FLAT = 2.0**-17  # Of a function's peak: a change that no table can show.


@dataclass(frozen=True, eq=False)
class Table:
    centre: float
    radius: float
    entries: Array
    scale: float

    @staticmethod
    def of(function: Function, centre: float, radius: float) -> "Table":
        wanted = function(centre + radius * _KNOTS)
        # TABLE also requires that each step between two entries fits INT16.
        scale = (max(np.abs(wanted).max(), np.abs(np.diff(wanted)).max() * 1.0001) or 1) / 32767
        return Table(centre, radius, np.rint(wanted / scale), float(scale))

    def levelled(self, centre: float, radius: float, domain: Range) -> "Table":
        """As flat as can be inside a window that a finer table takes over.

        Its index is rounded to 16 bits, and a steep slope would turn that into an error.
        """
        knots = self.centre + self.radius * _KNOTS
        inside = np.flatnonzero(np.abs(knots - centre) <= radius * (1 + 1e-9))
        first, last = self.entries[inside[[0, -1]]]
        if abs(last - first) <= 32767 and knots[inside[1]] < domain.low:
            first = last
        elif abs(last - first) <= 32767 and knots[inside[-2]] > domain.high:
            last = first
        entries = self.entries.copy()
        entries[inside[1:-1]] = np.rint(np.linspace(first, last, len(inside)))[1:-1]
        return replace(self, entries=entries)

    def __call__(self, x: Array) -> Array:
        knots = self.centre + self.radius * _KNOTS
        return np.asarray(np.interp(x, knots, self.entries * self.scale))


def probes(domain: Range) -> Array:
    """Points all over a range, and ever closer to zero, where functions are steepest."""
    near = np.geomspace(2.0**-30, 1, 2048) * (domain.peak or 1)
    points = np.concatenate([np.linspace(*domain, 8191), near, -near, [0]])
    return np.asarray(np.unique(points.clip(*domain)))


def values_on(function: Function, points: Array) -> Array:
    values = function(points)
    if not np.isfinite(values).all():
        at = points[~np.isfinite(values)][0]
        raise NotInteger(f"it has no finite value at {at:.6g}, which is in its input's range")
    return values


def active_domain(function: Function, domain: Range) -> Range:
    """Without the ends over which the function is flat, as tanh is beyond 6."""
    points = probes(domain.known())
    values = values_on(function, points)
    flat = _FLAT * np.abs(values).max()
    first, last = (np.flatnonzero(np.abs(values - end) > flat) for end in (values[0], values[-1]))
    if not first.size or not last.size:
        return domain
    low, high = points[first[0] - 1], points[last[-1] + 1]
    return Range(float(min(low, high)), float(max(low, high)))


def fit_tables(
    function: Function, domain: Range, radius: float, worst: float | None
) -> list[Table]:
    """`worst` is the error allowed everywhere; by default it follows the size of the result."""
    points = probes(domain)
    exact = values_on(function, points)
    peak = np.abs(exact).max()
    allowed = np.maximum(np.abs(exact) * 2.0**-11, peak * 2.0**-14) if worst is None else worst
    whole = probes(Range(-radius, radius))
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
        outer, centre, radius = window
        tables[tables.index(outer)] = outer.levelled(centre, radius, domain)
        tables.append(Table.of(missing, centre, radius))
    even = np.linspace(*domain, 4099)
    if np.std(function(even) - sum(table(even) for table in tables)) > peak / 128:
        raise NotInteger("its function jumps or swings too often for a table")
    return tables


class Fitter:
    """Fits each function once, however many steps of a sequence use it."""

    def __init__(self) -> None:
        self._peaks: dict[Hashable, float] = {}
        self._domains: dict[Hashable, Range] = {}
        self._tables: dict[Hashable, list[Table]] = {}

    def _peak(self, chain: Chain, domain: Range) -> float:
        if (key := (chain.formula, domain)) not in self._peaks:
            self._peaks[key] = float(np.abs(chain(probes(domain.known()))).max())
        return self._peaks[key]

    def domain(self, chain: Chain, candidates: Sequence[Range]) -> Range:
        """The widest of some nested ranges on which the function stays near its usual size."""
        usual = self._peak(chain, candidates[-1])
        tame = (each for each in candidates if self._peak(chain, each) <= 16 * usual)
        chosen = next(tame, candidates[-1])
        if (key := (chain.formula, chosen)) not in self._domains:
            self._domains[key] = active_domain(chain, chosen)
        return self._domains[key]

    def fit(self, chain: Chain, domain: Range, radius: float, worst: float | None) -> list[Table]:
        if (key := (chain.formula, domain, radius, worst)) not in self._tables:
            self._tables[key] = fit_tables(chain, domain, radius, worst)
        return self._tables[key]


def _window(tables: list[Table], points: Array, excess: Array) -> tuple[Table, float, float] | None:
    """A narrower window around the worst error, whose knots include those of the one around it."""
    at = points[excess.argmax()]
    outer = min((t for t in tables if abs(at - t.centre) <= t.radius), key=lambda t: t.radius)
    piece = outer.radius / 256
    bad = points[(excess > 1) & (np.abs(points - outer.centre) <= outer.radius)]
    if (reach := np.abs(bad).max()) <= outer.radius / 4:  # A window at zero needs no subtraction.
        centre, radius = 0.0, max(reach, 4 * piece)
    elif (reach := (bad[-1] - bad[0]) / 2 + piece) <= outer.radius / 4:
        centre, radius = (bad[0] + bad[-1]) / 2, max(reach, 4 * piece)
    else:
        centre, radius = at, outer.radius / 4
    radius = outer.radius * power_of_two_above(radius / outer.radius)
    if radius < tables[0].radius * _FINEST_WINDOW:
        return None
    return outer, round(centre / piece) * piece, radius


def look_up(arithmetic: Arithmetic, x: Fixed, tables: list[Table]) -> Fixed:
    parts = []
    for table in tables:
        source = x
        if table.centre:
            centre = np.full((1,) * x.value.rank, table.centre)
            grid = Grid(DType.INT32, abs(table.centre) / (1 << 24))
            source = arithmetic.add("SUB", x, Fixed.of_constant(centre, grid))
        index = arithmetic.to_grid(source, Grid(DType.INT16, table.radius / 32768))
        value = arithmetic.emit("TABLE", index.value, constant(table.entries, DType.INT16))
        parts.append(Fixed(value, table.scale / 128, float(np.abs(table.entries).max()) * 128))
    if len(parts) == 1:
        return parts[0]
    total, *rest = arithmetic.aligned(parts, sum(part.bound for part in parts))
    for part in rest:
        value = arithmetic.emit("ADD", total.value, part.value)
        total = replace(total, value=value, reach=total.reach + part.reach)
    return total


def look_up_int8(arithmetic: Arithmetic, x: Fixed, function: Function, grid: Grid) -> Fixed:
    """Exact: the table holds the rounded result for each of the 256 inputs."""
    entries = grid.store(function(x.grid.read(np.arange(-128, 128))))
    return Fixed.on(arithmetic.emit("TABLE", x.value, constant(entries)), grid)
