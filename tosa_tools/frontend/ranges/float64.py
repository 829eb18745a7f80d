"""Finds float64 arithmetic whose constants or casts show that FP32 would lose the result.

What is computed from a float64 input is left out, since the user has allowed FP32 for it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from tosa_tools.frontend.facts import Facts, Range
from tosa_tools.frontend.ranges.checks import Holds, RangeCheck
from tosa_tools.frontend.ranges.propagation import Propagation, Span, is_followed, only_moves
from tosa_tools.frontend.ranges.search import ABOUT_ONE
from tosa_tools.ir.bounds import sources_of
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.messages import Message, Option

_EXACT = 2**24  # FP32 holds every whole number up to this.
_ROUNDING = 1 / _EXACT
# The error that is allowed, as a share of a value's variation. Where larger numbers cancel, their
# error is known to stay. Otherwise a constant may just be taking off an offset that the data has.
_AFTER_CANCELING, _WITH_OFFSET = 2**-12, 2**-6
_FEW_ROUNDINGS = 16
_STEP_FUNCTIONS = ("CAST", "CEIL", "COS", "EQUAL", "FLOOR", "GREATER", "GREATER_EQUAL", "SIN")


class Float64Part:
    """Holds the operators that ONNX computes in float64. `allowed` lists the user's ports."""

    def __init__(
        self, graph: Graph, operators: Sequence[Operator], facts: Facts, allowed: Collection[Value]
    ) -> None:
        self._graph, self._facts, self._allowed = graph, facts, allowed
        self._sources: dict[Value, Sequence[Value]] = {}  # By result, in order.
        self._readers: dict[Value, list[Operator]] = {}
        excused = {value for value in graph.main.inputs if value in allowed}
        for operator in operators:
            result, formula = operator.output, facts.formulas.get(operator.output)
            if operator.regions:
                continue
            sources = formula.operands if formula else sources_of(operator)
            is_wide = result in facts.wide and result.dtype.is_float
            is_moved = operator.kind in ("RESHAPE", "TRANSPOSE") and sources[0] not in facts.rounded
            if (is_wide or is_moved) and not excused.isdisjoint(sources):
                excused.add(result)
            elif is_wide or (is_moved and sources[0] in self._sources):
                self._sources[result] = sources
            for source in filter(self._sources.__contains__, sources):
                self._readers.setdefault(source, []).append(operator)

    def checks(self) -> list[RangeCheck]:
        """Return the conditions on which integers that were cast to float64 stay exact."""
        whole: set[Value] = set()
        for value, sources in self._sources.items():
            assert value.producer
            is_exact = value.producer.kind in ("ABS", "ADD", "MUL", "NEGATE", "REDUCE_SUM", "SUB")
            keeps_whole = is_exact or only_moves(value.producer)
            if sources[0].dtype.is_integer or (
                keeps_whole and all(x in whole or _is_whole_constant(x) for x in sources)
            ):
                whole.add(value)
        needs: dict[Value, set[Holds]] = {}
        for value in reversed(self._sources):
            readers = self._readers.get(value, ())
            needs[value] = {need for x in readers for need in self._needs(value, x, needs)}
        problem = f"it holds integers in float64, and FP32 is exact only up to {_EXACT}"
        return [
            RangeCheck(value, ((-_EXACT, _EXACT),), value.producer.origin, problem, holds)
            for value in self._sources
            if value in whole and value.producer
            for holds in Holds
            if holds in needs[value]
        ]

    def _needs(
        self, value: Value, reader: Operator, needs: Mapping[Value, set[Holds]]
    ) -> Iterator[Holds]:
        """Yield the inputs for which a reader needs every digit of a value."""
        if reader.output in self._sources:
            yield from needs[reader.output]
        elif value in self._facts.rounded:
            return
        if reader.output in self._facts.corrections:
            return
        if reader.kind in _STEP_FUNCTIONS or reader.output in self._facts.formulas:
            yield Holds.FOR_ORDINARY_INPUTS
        elif reader.kind in ("ADD", "SUB") and reader.output in self._sources:
            numbers = [x.data for x in reader.inputs if x.data is not None]
            is_fraction = reader.inputs[1].made_by("FLOOR")
            is_difference = reader.kind == "SUB" and not numbers and not is_fraction
            if is_difference or any(abs(x).max() >= _EXACT for x in numbers):
                yield Holds.FOR_ANY_INPUT  # It works on times, or numbers like them.

    def diagnostics(self, declared: Mapping[str, Range]) -> list[Diagnostic]:
        """Describe the first place where FP32's rounding would swamp what varies with the input."""
        if not self._sources:
            return []
        read = [x for sources in self._sources.values() for x in sources]
        propagation = Propagation(self._graph, self._facts, [*self._sources, *read])
        inputs = {x: Span(*declared.get(x.name, (0, 1))) for x in self._graph.main.inputs}
        inputs |= {x: ABOUT_ONE for x in inputs if x.dtype.is_float and x.name not in declared}
        spans = propagation.run(inputs, ABOUT_ONE)
        errors: dict[Value, float] = {}
        sums: set[Value] = set()
        for value, sources in self._sources.items():
            operator = value.producer
            assert operator
            errors[value] = self._error(operator, spans, [errors.get(x, 0.0) for x in sources])
            if operator.kind == "SUB" and sums.issuperset(sources):
                return [_refusal(operator, "it subtracts two sums in float64", [])]
            keeps_sum = operator.kind == "MUL" or only_moves(operator)
            if (
                operator.kind == "REDUCE_SUM"
                or value in self._facts.running_sums
                or (keeps_sum and all(x in sums or x.data is not None for x in sources))
            ):
                sums.add(value)
            if self._is_last(value) and self._is_lost(value, spans[value], errors[value]):
                cause = "its constants make float64 numbers far larger than what varies in them"
                names = [x.name for x in propagation.inputs_of([value]) if x.name not in declared]
                return [_refusal(operator, cause, names)]
        return []

    def _error(
        self, operator: Operator, spans: Mapping[Value, Span], errors: Sequence[float]
    ) -> float:
        """Return how far FP32 may take a result from float64's, given that of each operand."""
        operands = [spans[x] for x in self._sources[operator.output]]
        own = _ROUNDING * spans[operator.output].magnitude
        if operator.output in self._facts.formulas:  # A remainder keeps its dividend's error.
            return errors[0] + _ROUNDING * operands[0].magnitude
        if not is_followed(operator):
            return 0.0  # Its operands have been judged, and its own range is unknown.
        if operator.kind == "MUL":
            return errors[0] * operands[1].magnitude + errors[1] * operands[0].magnitude + own
        if operator.kind in ("ADD", "SUB"):
            return sum(errors) + own
        if operator.kind == "REDUCE_SUM":
            return errors[0] * (operator.inputs[0].size // operator.output.size) + own
        return max(errors)

    def _is_last(self, value: Value) -> bool:
        """Return whether a value is an output, or is read where its error is not followed."""
        if value in self._graph.main.outputs:
            return value not in self._allowed
        return any(
            reader.output not in self._sources or not is_followed(reader)
            for reader in self._readers.get(value, ())
        )

    def _is_lost(self, value: Value, span: Span, error: float) -> bool:
        variation = span.high - span.low
        if error > _FEW_ROUNDINGS * _ROUNDING * span.magnitude:
            return error > variation * _AFTER_CANCELING > 0
        return value not in self._facts.rounded and error > variation * _WITH_OFFSET > 0


def _is_whole_constant(value: Value) -> bool:
    return value.data is not None and bool((np.floor(value.data) == value.data).all())


def _refusal(operator: Operator, cause: str, inputs: Sequence[str]) -> Diagnostic:
    hint = Message(
        "if single precision will do, export that part in float32; otherwise cut it off with ",
        Option("outputs"),
    )
    if inputs:
        start = f"if the values of '{inputs[0]}' are far from 1, state them with "
        hint = Message(start, Option("ranges"), "; ", hint)
    place = vars(operator.origin) if operator.origin else {}
    message = f"{cause}, and TOSA's FP32 may lose the result"
    return Diagnostic("float64", message, hint=hint, **place)
