"""Follows the ranges of a working graph's inputs to its values, by interval arithmetic.

`ir/bounds.py` says what the file's integers can hold. This says what ONNX's values would be, for
given ranges of the inputs, and follows floats and regions too.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tosa_tools.frontend.facts import Facts, Range
from tosa_tools.ir.bounds import Interval, rescaled, sources_of
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

INT32 = -(2**31), 2**31 - 1
# Token ids, positions, lengths and offsets are taken to be no larger than this.
ORDINARY_INTEGER = 2**20
# An int32 may use its whole type, but a model that adds a small offset to it is not at fault.
ANY_INT32 = INT32[0] + ORDINARY_INTEGER, INT32[1] - ORDINARY_INTEGER
_USUAL_ITERATIONS = 1024  # Assumed of a loop that has no trip count.
_MOST_FOLLOWED, _FIRST_FOLLOWED = 32, 3  # Iterations: of a short loop, and of a longer one.


class Span(NamedTuple):
    low: float
    high: float
    # The size that constant factors alone give an input. Sums and products of inputs add nothing.
    scaled: float = 0.0

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def is_within(self, ends: Range) -> bool:
        return ends[0] <= self.low and self.high <= ends[1]

    def clamped(self, ends: Range) -> "Span":
        low, high = (min(max(end, ends[0]), ends[1]) for end in self[:2])
        return Span(low, high, self.scaled)


def _hull(ends: Iterable[float]) -> Range:
    listed = list(ends)
    return min(listed), max(listed)


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0.0  # Zero times an unknown number is zero, and not NaN.


def _union(_: Operator | None, *operands: Span) -> Range:
    return min(x.low for x in operands), max(x.high for x in operands)


def _divide(_: Operator, a: Span, b: Span) -> Range:
    if b.low < 0:
        return -a.magnitude, a.magnitude
    return _hull(math.trunc(x / max(y, 1)) for x, y in product(a[:2], b[:2]))


def _bitwise(operator: Operator, a: Span, b: Span) -> Range:
    if operator.kind == "BITWISE_AND" and max(a.low, b.low) >= 0:
        return 0, min(x.high for x in (a, b) if x.low >= 0)
    top = 1 << int(max(max(x.high, -1 - x.low) for x in (a, b))).bit_length()
    return (0 if min(a.low, b.low) >= 0 else -top), top - 1


def _cast(operator: Operator, x: Span) -> Range:
    return _rounded(x, np.rint) if operator.output.dtype.is_integer else x[:2]


def _rounded(x: Span, rounding: np.ufunc) -> Range:
    return float(rounding(float(x.low))), float(rounding(float(x.high)))


def _sum(operator: Operator, x: Span) -> Range:
    count = operator.inputs[0].shape[operator.attributes["axis"]]
    return x.low * count, x.high * count


def _clamp(operator: Operator, x: Span) -> Range:
    about = operator.attributes
    return x.clamped((float(about["min_val"]), float(about["max_val"])))[:2]


def _unsigned_input(operator: Operator, x: Span) -> Range:
    return rescaled(operator, Interval(int(x.low), int(x.high)))


# Each takes the operator and the operands that `sources_of` lists. Data movement needs no rule.
_RULES: dict[str, Callable[..., Range]] = {
    "ADD": lambda _, a, b: (a.low + b.low, a.high + b.high),
    "SUB": lambda _, a, b: (a.low - b.high, a.high - b.low),
    "MUL": lambda _, a, b: _hull(_times(x, y) for x, y in product(a[:2], b[:2])),
    "INTDIV": _divide,
    "NEGATE": lambda _, x: (-x.high, -x.low),
    "ABS": lambda _, x: (max(x.low, -x.high, 0), x.magnitude),
    "MAXIMUM": lambda _, a, b: (max(a.low, b.low), max(a.high, b.high)),
    "MINIMUM": lambda _, a, b: (min(a.low, b.low), min(a.high, b.high)),
    "CLAMP": _clamp,
    "CAST": _cast,
    "RESCALE": _unsigned_input,
    "FLOOR": lambda _, x: _rounded(x, np.floor),
    "CEIL": lambda _, x: _rounded(x, np.ceil),
    "REDUCE_SUM": _sum,
    "BITWISE_NOT": lambda _, x: (-1 - x.high, -1 - x.low),
    "SIGMOID": lambda *_: (0, 1),
    **dict.fromkeys(("COS", "ERF", "SIN", "TANH"), lambda *_: (-1, 1)),
    **dict.fromkeys(("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR"), _bitwise),
    **dict.fromkeys(("IDENTITY", "MAX_POOL2D", "REDUCE_MAX", "REDUCE_MIN"), _union),
}


def only_moves(operator: Operator) -> bool:
    """Return whether each element of an operator's result is one of an operand's."""
    return operator.has(Trait.MOVEMENT) or operator.kind == "SELECT"


def is_followed(operator: Operator) -> bool:
    """Return whether the range of an operator's result is worked out from its operands."""
    if operator.regions or operator.output.dtype is DType.BOOL:
        return False
    if operator.kind == "MUL" and any(map(_is_reciprocal, operator.inputs)):
        return False  # The range of a dividend says nothing of the quotient.
    return operator.kind in _RULES or only_moves(operator)


def _is_reciprocal(value: Value) -> bool:
    while reshape := value.made_by("RESHAPE"):
        value = reshape.inputs[0]
    return bool(value.made_by("RECIPROCAL", "RSQRT"))


def _scaled(operator: Operator, operands: Sequence[Span]) -> float:
    if operator.kind == "MUL" and not all(x.scaled for x in operands):
        return max(_times(a.scaled, b.magnitude) for a, b in (operands, operands[::-1]))
    return max(x.scaled for x in operands)


def _of_constant(value: Value) -> Span:
    assert value.data is not None
    low, high = float(value.data.min()), float(value.data.max())
    if max(-low, high) < 2**63:
        return Span(low, high)
    # Such a number fills a mask, and no integer type would hold it.
    usual = value.data[abs(value.data) < 2**63]
    return Span(float(usual.min(initial=0)), float(usual.max(initial=0)))


class Propagation:
    """Computes the spans of some values, and of those that they depend on."""

    def __init__(self, graph: Graph, facts: Facts, wanted: Iterable[Value]) -> None:
        self._graph, self._facts, self._blocks = graph, facts, graph.blocks_by_name()
        self._passed: dict[Value, list[Value]] = {}  # What a region's input or result can be.
        for operator in graph.operators():
            if operator.regions:
                self._link(operator)
        self._needed = self._ancestors(wanted)
        self.size = len(self._needed)
        self._constants = {x: _of_constant(x) for x in self._needed if x.data is not None}
        self._steps = {block: [*filter(self._is_step, block.operators)] for block in graph.blocks}
        self._unknown = Span(0, 0)
        self._exact: dict[Value, Span] = {}
        self._held: dict[Value, Span] = {}  # An overflow is blamed only where it first happens.

    def _link(self, operator: Operator) -> None:
        first, second = (self._blocks[name] for name in operator.regions)
        links: list[tuple[Value, list[Value]]] = []
        if operator.kind == "COND_IF":
            for index, outer in enumerate(operator.inputs[1:]):
                links += [(block.inputs[index], [outer]) for block in (first, second)]
            for index, result in enumerate(operator.outputs):
                links.append((result, [first.outputs[index], second.outputs[index]]))
        else:
            limit = self._facts.trip_limits.get(operator)
            for index, state in enumerate(second.inputs):
                if state.dtype.is_integer:  # Floats are taken to be unknown after an iteration.
                    sources = [operator.inputs[index], second.outputs[index]]
                    links.append((state, [*sources, limit] if limit else sources))
                    links.append((operator.outputs[index], [state]))
        self._passed.update(links)

    def sources(self, value: Value) -> Sequence[Value]:
        """Return the values that this one's span is worked out from."""
        if formula := self._facts.formulas.get(value):
            return formula.operands
        if value.producer and is_followed(value.producer):
            return sources_of(value.producer)
        return self._passed.get(value, ())

    def has_formula(self, value: Value) -> bool:
        return value in self._facts.formulas

    def _ancestors(self, values: Iterable[Value]) -> set[Value]:
        found = set(pending := list(values))
        for value in pending:
            new = [source for source in self.sources(value) if source not in found]
            found.update(new)
            pending += new
        return found

    def inputs_of(self, values: Iterable[Value]) -> list[Value]:
        """Return the graph's inputs that these values' spans depend on."""
        found = self._ancestors(values)
        return [x for x in self._graph.main.inputs if x in found and x.dtype is not DType.BOOL]

    def _is_step(self, operator: Operator) -> bool:
        inner = (x for name in operator.regions for x in self._blocks[name].operators)
        return not self._needed.isdisjoint(operator.outputs) or any(map(self._is_step, inner))

    def run(self, inputs: Mapping[Value, Span], unknown: Span) -> dict[Value, Span]:
        """Return the spans. `unknown` stands for a float that no rule follows, such as a layer's.

        If it is infinite, the spans are proven, and a loop without a trip count may never end.
        """
        self._unknown, self._exact = unknown, {**self._constants, **inputs}
        self._held = dict(self._exact)
        with np.errstate(all="ignore"):
            self._run_block(self._graph.main)
        return {value: self._exact.get(value) or self._span(value) for value in self._needed}

    def _span(self, value: Value) -> Span:
        if value in self._held:
            return self._held[value]
        if value.dtype.is_float:
            return self._unknown
        proven = Span(*self._facts.any_input[value])
        return proven.clamped(ANY_INT32)

    def _run_block(self, block: Block) -> None:
        for operator in self._steps[block]:
            if operator.kind == "COND_IF":
                self._branch(operator)
            elif operator.kind == "WHILE_LOOP":
                self._loop(operator)
            elif sources := self.sources(operator.output):
                self._apply(operator, [*map(self._span, sources)])

    def _apply(self, operator: Operator, operands: Sequence[Span]) -> None:
        result = operator.output
        if formula := self._facts.formulas.get(result):
            low, high = formula.result_range(*(x[:2] for x in operands))
            scaled = max(x.scaled for x in operands)
        else:
            low, high = _RULES.get(operator.kind, _union)(operator, *operands)
            scaled = _scaled(operator, operands)
        span = held = Span(low, high, min(scaled, max(-low, high)))
        if not low <= high:  # Infinities have met.
            span = held = Span(-math.inf, math.inf, scaled)
        if result.dtype.is_integer and not span.is_within(limits := result.dtype.limits):
            if result in self._facts.wide:
                held = span.clamped(limits)
            else:  # It wraps, in ONNX too.
                span = held = Span(*limits, span.scaled).clamped(ANY_INT32)
        self._exact[result], self._held[result] = span, held

    def _pass_on(self, values: Iterable[Value]) -> None:
        for value in self._needed.intersection(values):
            if sources := self._passed.get(value):
                self._held[value] = _joined(*map(self._span, sources))

    def _branch(self, operator: Operator) -> None:
        for name in operator.regions:
            self._pass_on(self._blocks[name].inputs)
            self._run_block(self._blocks[name])
        self._pass_on(operator.outputs)

    def _loop(self, operator: Operator) -> None:
        body = self._blocks[operator.regions[1]]
        carried = [i for i, x in enumerate(body.inputs) if x in self._needed and x in self._passed]
        start = [self._span(operator.inputs[index]) for index in carried]

        def advance(states: Sequence[Span]) -> list[Span]:
            """Return the states before or after one more iteration."""
            self._held.update(zip((body.inputs[index] for index in carried), states, strict=True))
            self._run_block(body)
            after = (self._span(body.outputs[index]) for index in carried)
            return [*map(_joined, start, after)]

        count = math.inf if math.isinf(self._unknown.high) else _USUAL_ITERATIONS
        if (limit := self._facts.trip_limits.get(operator)) is not None:
            count = self._span(limit).high
        final = advance(_after_iterations(advance, start, count - 1))
        self._held.update(zip((operator.outputs[index] for index in carried), final, strict=True))


def _joined(*spans: Span) -> Span:
    return Span(*_union(None, *spans), max(x.scaled for x in spans))


def _after_iterations(
    advance: Callable[[Sequence[Span]], list[Span]], states: list[Span], count: float
) -> list[Span]:
    """Return spans that hold a loop's states during its first `count` iterations."""
    followed = max(int(count), 0) if count <= _MOST_FOLLOWED else _FIRST_FOLLOWED
    for _ in range(followed):
        if states == (states := advance(states)):
            return states
    if followed >= count:
        return states
    # A counter grows by the same step every time. A sum of counters settles one round later.
    wider, left = states, count - followed
    for _ in range(len(states) + 2):
        after = advance(wider)
        grown = [*map(_joined, wider, _extrapolated(states, wider, after, left))]
        if [x[:2] for x in grown] == [x[:2] for x in wider]:
            break
        wider = grown
    else:
        wider = [
            x if x[:2] == y[:2] else Span(*INT32, x.scaled)
            for x, y in zip(wider, advance(wider), strict=True)
        ]
    # A state that each iteration bounds anew, as a remainder does, never gets that far.
    return [x.clamped(y[:2]) for x, y in zip(wider, advance(wider), strict=True)]


def _extrapolated(
    states: Sequence[Span], before: Sequence[Span], after: Sequence[Span], count: float
) -> Iterator[Span]:
    """Yield each state as it would be after growing `count` times as from `before` to `after`."""
    for x, old, new in zip(states, before, after, strict=True):
        down, up = max(old.low - new.low, 0), max(new.high - old.high, 0)
        grown = Span(x.low - _times(down, count), x.high + _times(up, count), new.scaled)
        yield grown.clamped(INT32)
