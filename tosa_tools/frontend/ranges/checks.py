"""Lists the conditions on which a file gives ONNX's result, and those that int64 brings."""

from dataclasses import dataclass
from enum import Enum, auto

from tosa_tools.frontend.facts import Facts, Range
from tosa_tools.frontend.ranges.propagation import INT32, Span, only_moves
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.provenance import Origin


class Holds(Enum):
    """Says for which inputs a condition must hold."""

    # For inputs of an ordinary size. The file records how large they may be.
    FOR_ORDINARY_INPUTS = auto()
    # For all that the inputs' types allow, since the model shows that it expects large ones.
    FOR_ANY_INPUT = auto()
    # For some range of the inputs, which the file records, whatever the model's layers compute.
    BY_PROOF = auto()


@dataclass(frozen=True, eq=False)
class RangeCheck:
    """Says that a value must stay within one of the `allowed` ranges."""

    value: Value
    allowed: tuple[Range, ...]
    origin: Origin | None
    problem: str  # What goes wrong otherwise.
    holds: Holds = Holds.FOR_ORDINARY_INPUTS

    def passes(self, span: Span) -> bool:
        return any(map(span.is_within, self.allowed))


def live_operators(graph: Graph) -> list[Operator]:
    """List the operators that an output needs, with those of their regions, in order."""
    blocks = graph.blocks_by_name()

    def of_block(name: str) -> list[Operator]:
        needed, found = set(blocks[name].outputs), []
        for operator in reversed(blocks[name].operators):
            if not needed.isdisjoint(operator.outputs):
                needed.update(operator.inputs)
                found.append(operator)
                found += [x for region in operator.regions for x in of_block(region)[::-1]]
        return found[::-1]

    return of_block(graph.main.name)


def int64_checks(operators: list[Operator], facts: Facts) -> list[RangeCheck]:
    """Return the conditions on which INT32 gives the same results as int64."""
    overflow = "its int64 result may not fit the 32 bits that TOSA has"
    checks = [
        RangeCheck(operator.output, (INT32,), operator.origin, overflow)
        for operator in operators
        if operator.output in facts.wide
        and operator.output.dtype.is_integer
        and (operator.output in facts.formulas or not only_moves(operator))
    ]
    # An int64 input is followed as far as INT32's limits, so touching them means going beyond.
    inside = INT32[0] + 1, INT32[1] - 1
    for value, constant, origin in facts.large_comparisons:
        problem = f"it compares an int64 with {constant}, so it expects more than TOSA's 32 bits"
        checks.append(RangeCheck(value, (inside,), origin, problem, Holds.FOR_ANY_INPUT))
    return checks
