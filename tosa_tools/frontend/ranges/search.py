"""Finds the ranges of the inputs for which every check passes, or says why there are none."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property

import ml_dtypes
import numpy as np

from tosa_tools.frontend.facts import Facts, Index, Range
from tosa_tools.frontend.ranges import uses
from tosa_tools.frontend.ranges.checks import Holds, RangeCheck
from tosa_tools.frontend.ranges.propagation import (
    ANY_INT32,
    INT32,
    ORDINARY_INTEGER,
    Propagation,
    Span,
)
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.spec.types import is_float
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.messages import Message, Option, Placeholder

Ranges = dict[Value, Range]

ABOUT_ONE, _MASK, _UNBOUNDED = Span(-1, 1), Span(0, 1), Span(-math.inf, math.inf)
_ORDINARY_FLOAT = Span(-(2**15), 2**15, scaled=2**15)  # As large as 16-bit audio.
_LARGEST_SEARCHED = 2**62
_FEWEST_TRIALS, _MOST_WORK = 8, 50_000  # Of one bisection. Work is trials times values.
_MOST_TRACED = 64  # Of the checks that fail. One fault often makes all later ones fail too.


def _common(a: Range, b: Range) -> Range:
    return max(a[0], b[0]), min(a[1], b[1])


def around_zero(ends: Range, distance: float) -> Range:
    """Return the part of a range that is within a distance of its point nearest to 0."""
    nearest = min(max(0, ends[0]), ends[1])
    return _common(ends, (nearest - distance, nearest + distance))


class RangeSearch:
    """`declared` holds the ranges that the user gave, by name. They are never narrowed."""

    def __init__(
        self,
        graph: Graph,
        facts: Facts,
        declared: Mapping[str, Range],
        indices: Sequence[Index],
        checks: Sequence[RangeCheck],
    ) -> None:
        assert graph.record
        self._main, self._declared, self._indices = graph.main, declared, indices
        self._checks = checks
        self._propagation = Propagation(graph, facts, [check.value for check in checks])
        ports = graph.record.inputs
        self._dtypes = {x: np.dtype(ports[x.name].onnx_dtype) for x in graph.main.inputs}
        self._of_types = {x: _of_type(d) for x, d in self._dtypes.items() if d.kind != "b"}
        valid = uses.valid_ranges(indices, facts.wide)
        self._valid = {x: _common(ends, valid.get(x, ends)) for x, ends in self._of_types.items()}
        self._widest = {x: declared.get(x.name, ends) for x, ends in self._valid.items()}
        self._free = [x for x in self._widest if x.name not in declared]

    def failing(self, ranges: Ranges | None = None) -> list[RangeCheck]:
        """Return the checks that fail within these ranges, or else within the widest."""
        spans = {x: Span(*ends) for x, ends in (ranges or self._widest).items()}
        usual = [check for check in self._checks if check.holds is not Holds.BY_PROOF]
        proven = [check for check in self._checks if check.holds is Holds.BY_PROOF]
        return self._failing(usual, spans, ABOUT_ONE) + self._failing(proven, spans, _UNBOUNDED)

    def _failing(
        self, checks: Sequence[RangeCheck], inputs: Mapping[Value, Span], unknown: Span
    ) -> list[RangeCheck]:
        spans = self._propagation.run(inputs, unknown) if checks else {}
        return [check for check in checks if not check.passes(spans[check.value])]

    def refused(self) -> list[RangeCheck]:
        """Return the checks that the inputs' types or the model's constants show to fail."""
        terms = uses.terms_of_indices(self._indices, self._propagation)
        ordinary = [
            check
            for check in self._checks
            if check.holds is Holds.FOR_ORDINARY_INPUTS and check.value not in terms
        ]
        always = [check for check in self._checks if check.holds is Holds.FOR_ANY_INPUT]
        by_types = self._failing(ordinary, self._spans(self._as_its_type_shows), ABOUT_ONE)
        by_constants = []
        if ordinary:
            spans = self._propagation.run(self._spans(self._ordinary), _ORDINARY_FLOAT)
            by_constants = [check for check in ordinary if spans[check.value].scaled > -INT32[0]]
        for_any_input = self._failing(always, self._spans(self._as_wide_as_its_type), ABOUT_ONE)
        return by_types + by_constants + for_any_input or self.failing(self._least(self._free))

    def _spans(self, span_of: Callable[[Value], Span]) -> dict[Value, Span]:
        """Ask `span_of` for each input that neither the user nor an index has given a range."""
        return {
            x: span_of(x) if x in self._free and ends == self._of_types[x] else Span(*ends)
            for x, ends in self._widest.items()
        }

    @cached_property
    def _masks(self) -> uses.Masks:
        return uses.masks(self._main)

    def _as_its_type_shows(self, x: Value) -> Span:
        """A model chooses int64 or a float for numbers of any size, so those types show nothing."""
        if x in self._masks.certain:
            return _MASK
        if x.dtype.is_float or self._dtypes[x] == np.int64 or x in self._masks.likely:
            return ABOUT_ONE
        return self._as_wide_as_its_type(x)

    def _as_wide_as_its_type(self, x: Value) -> Span:
        whole = Span(*self._widest[x])
        return whole.clamped(ANY_INT32) if self._dtypes[x] == np.int32 else whole

    def _ordinary(self, x: Value) -> Span:
        if x.dtype.is_float:
            return _ORDINARY_FLOAT
        if x in self._masks.certain:
            return _MASK
        low, high = around_zero(self._widest[x], ORDINARY_INTEGER)
        return Span(low, high, scaled=high)

    def _least(self, free: Collection[Value]) -> Ranges:
        return self._widest | {x: around_zero(self._valid[x], 0) for x in free}

    def recorded(self) -> dict[str, tuple[int, int]]:
        """Return the range of each input that has one. No check may have been refused."""
        return {
            x.name: _whole(ends)
            for x, ends in self._safe(self._free).items()
            if ends != self._of_types[x] or self._dtypes[x] == np.int64 or x not in self._free
        }

    def _safe(self, free: Collection[Value]) -> Ranges:
        """Widen these inputs' ranges from their least, as far as every check passes."""
        ranges = self._least(free)
        # Large positive numbers, such as times, are more usual than large negative ones.
        for sides, most in (((0, 1), ORDINARY_INTEGER), ((1,), math.inf), ((0,), math.inf)):
            growing = set(free)
            while growing:
                ranges, stopped = self._grown(ranges, growing, sides, most)
                growing -= stopped
        return ranges

    def _grown(
        self, ranges: Ranges, growing: set[Value], sides: Collection[int], most: float
    ) -> tuple[Ranges, set[Value]]:
        """Widen ranges together, by bisection. Also return the inputs that can grow no further."""

        def at(distance: float) -> Ranges:
            wider = dict(ranges)
            for x in growing:
                low, high = around_zero(self._valid[x], distance)
                wider[x] = (
                    min(low, ranges[x][0]) if 0 in sides else ranges[x][0],
                    max(high, ranges[x][1]) if 1 in sides else ranges[x][1],
                )
            return wider

        if not (failed := self.failing(at(most))):
            return at(most), growing
        has_floats = any(x.dtype.is_float for x in growing)
        good, bad = 0, int(min(most, _LARGEST_SEARCHED if has_floats else 2**32))
        # On a large graph it stops early, and the range is a little narrower than it could be.
        for _ in range(max(_FEWEST_TRIALS, _MOST_WORK // self._propagation.size)):
            if bad - good <= 1:
                break
            middle = min(max(math.isqrt(good * bad), math.isqrt(bad), good + 1), (good + bad) // 2)
            if now := self.failing(at(middle)):
                bad, failed = middle, now
            else:
                good = middle
        blamed = growing.intersection(self._propagation.inputs_of(x.value for x in failed))
        return at(good), blamed or growing

    def diagnostics(self, failed: Sequence[RangeCheck]) -> list[Diagnostic]:
        """Describe the first check that fails, and those that fail for other inputs."""
        found: dict[frozenset[Value], RangeCheck] = {}
        for check in failed[:_MOST_TRACED]:
            inputs = frozenset(self._propagation.inputs_of([check.value]))
            if not any(inputs & earlier or inputs == earlier for earlier in found):
                found[inputs] = check
        is_solvable = not self.failing(self._least(self._widest))
        safe = self._safe(self._widest) if is_solvable else {}
        return [
            Diagnostic(
                "out-of-range",
                check.problem,
                hint=_hint([x for x in self._main.inputs if x in inputs], safe),
                **(vars(check.origin) if check.origin else {}),
            )
            for inputs, check in found.items()
        ]


def _hint(inputs: Sequence[Value], safe: Ranges) -> Message:
    cut = Message("cut the model before this node with ", Option("outputs"))
    if not inputs:
        return Message("bound the value with a Clip in the model, or ", cut)
    names = " and ".join(f"'{x.name}'" for x in inputs)
    unknown = [Placeholder("LOW"), Placeholder("HIGH")]
    option = Option("ranges", {x.name: [*_whole(safe[x])] if safe else unknown for x in inputs})
    start = f"if the values of {names} allow it, state their range"
    return Message(start, ", at most " if safe else " with ", option, "; otherwise ", cut)


def _whole(ends: Range) -> tuple[int, int]:
    low, high = _common(ends, (-_LARGEST_SEARCHED, _LARGEST_SEARCHED))
    return math.ceil(low), math.floor(high)


def _of_type(dtype: np.dtype[np.generic]) -> Range:
    if is_float(dtype):
        largest = float(ml_dtypes.finfo(dtype).max)
        return -largest, largest
    limits = np.iinfo(dtype.name)
    return INT32 if dtype.itemsize >= 4 else (limits.min, limits.max)
