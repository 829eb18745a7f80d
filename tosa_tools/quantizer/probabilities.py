"""Lets an output of probabilities reach 0 and 1, even if no sample came near them."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.quant_params import Range
from tosa_tools.quantizer.analysis.softmax import (
    MASKED_SCORE,
    divides_by_own_sum,
    subtracted_maximum,
)
from tosa_tools.quantizer.calibration.statistics import Statistics
from tosa_tools.quantizer.planning.groups import is_run_time_float, keeps_scale

_UNIT = Range(0, 1)
_CERTAIN = math.log(255)  # A logit from which a probability is within an 8-bit step of 1.


def _only_moves(operator: Operator) -> bool:
    return keeps_scale(operator) or operator.kind in ("CONCAT", "CAST")


def find_probabilities(operators: Iterable[Operator]) -> set[Value]:
    found = set[Value]()
    for op in operators:
        sources = op.inputs[:2] if op.kind == "MUL" else op.data_inputs
        passes_on = (op.kind == "MUL" or _only_moves(op)) and found.issuperset(sources)
        if op.kind == "SIGMOID" or divides_by_own_sum(op) or passes_on:
            found.add(op.output)
    return found


def _softmax_needs(quotient: Operator) -> dict[Value, Range]:
    """Return what the steps of a softmax hold when one class is certain."""
    powers, inverse = quotient.inputs[:2]
    assert inverse.producer
    exponential = powers.made_by("EXP")
    peak = exponential and subtracted_maximum(exponential.inputs[0])
    if not (exponential and peak):
        return {}
    lead = _CERTAIN + math.log(powers.size // inverse.size)
    return {
        **dict.fromkeys((powers, inverse), _UNIT),
        inverse.producer.inputs[0]: Range(1, 1),
        exponential.inputs[0]: Range(-lead, 0),
        **dict.fromkeys((peak.output, peak.inputs[0]), Range.symmetric(lead)),
    }


def _source_needs(operator: Operator, needed: Range) -> dict[Value, Range]:
    """Carry the range of some logits back through an operator that only moves or shifts them."""
    sources = list(filter(is_run_time_float, operator.inputs))
    if _only_moves(operator):
        return dict.fromkeys(sources, needed)
    constants = [value.data for value in operator.inputs[:2] if value.data is not None]
    if operator.kind not in ("ADD", "MUL") or len(sources) != 1 or len(constants) != 1:
        return {}
    if operator.kind == "ADD":
        low, high = Range.of_finite(np.where(constants[0] > MASKED_SCORE, constants[0], 0))
        return {sources[0]: Range(needed.low - high, needed.high - low)}
    low, high = Range.of_finite(constants[0])
    return {sources[0]: Range.symmetric(needed.peak / high)} if low == high > 0 else {}


def allow_for_certainty(block: Block, statistics: Statistics) -> Statistics:
    """Extend the ranges of the probabilities that reach an output, and of their logits."""
    probabilities, reaching, needed = (
        find_probabilities(block.operators),
        set(block.outputs),
        dict[Value, Range](),
    )
    for op in reversed(block.operators):
        found = _source_needs(op, needed[op.output]) if op.output in needed else {}
        if op.output in reaching and op.output in probabilities:
            found = {op.output: _UNIT}
            if op.kind == "SIGMOID":
                found[op.inputs[0]] = Range.symmetric(_CERTAIN)
            elif divides_by_own_sum(op):
                found |= _softmax_needs(op)
            else:
                reaching.update(op.inputs)
        elif op.output in reaching and _only_moves(op):
            reaching.update(op.inputs)
        needed |= {value: each.joined(needed.get(value, each)) for value, each in found.items()}
    for op in block.operators:  # What is moved must have room for what it is moved from.
        if op.output in reaching and _only_moves(op) and not needed.keys().isdisjoint(op.inputs):
            needed.setdefault(op.output, _UNIT)

    def extended(ranges: dict[Value, Range]) -> dict[Value, Range]:
        return {value: seen.joined(needed.get(value, seen)) for value, seen in ranges.items()}

    seen, clipped = dict(statistics.ranges), dict(statistics.clipped)
    stretched = frozenset(v for v in needed.keys() & seen if needed[v].peak > 2 * seen[v].peak)
    return replace(
        statistics, ranges=extended(seen), clipped=extended(clipped), stretched=stretched
    )
