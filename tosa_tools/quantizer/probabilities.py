"""Lets an output of probabilities reach 0 and 1, even if no sample came near them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce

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
_LOGITS = {"SIGMOID": Range.symmetric(_CERTAIN), "CLAMP": _UNIT}  # HardSigmoid ends in a CLAMP.


def _only_moves(operator: Operator) -> bool:
    return keeps_scale(operator) or operator.kind in ("CONCAT", "CAST")


def find_probabilities(operators: Iterable[Operator]) -> set[Value]:
    found = set[Value]()
    for op in operators:
        sources = op.inputs[:2] if op.kind == "MUL" else op.data_inputs
        passes_on = (op.kind == "MUL" or _only_moves(op)) and found.issuperset(sources)
        is_hard = (
            op.kind == "CLAMP" and tuple(map(op.attributes.get, ("min_val", "max_val"))) == _UNIT
        )
        if op.kind == "SIGMOID" or is_hard or divides_by_own_sum(op) or passes_on:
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


def _affine(operator: Operator) -> tuple[Value, float, Range] | None:
    """Describe an operator as its source times a gain, plus some offsets."""
    kind, sources = operator.kind, list(filter(is_run_time_float, operator.inputs))
    constants = [value.data for value in operator.inputs[:2] if value.data is not None]
    if kind not in ("ADD", "SUB", "MUL") or len(sources) != 1 or len(constants) != 1:
        return None
    if kind == "MUL":
        low, high = Range.of_finite(constants[0])
        return (sources[0], high, Range(0, 0)) if low == high != 0 else None
    is_first = sources[0] is operator.inputs[0]
    offsets = -constants[0] if kind == "SUB" and is_first else constants[0]
    unmasked = Range.of_finite(np.where(offsets > MASKED_SCORE, offsets, 0))
    return sources[0], -1 if kind == "SUB" and not is_first else 1, unmasked


def _source_needs(operator: Operator, needed: Range) -> dict[Value, Range]:
    """Carry the range of some logits back through an operator that only moves or shifts them."""
    if _only_moves(operator):
        return dict.fromkeys(filter(is_run_time_float, operator.inputs), needed)
    if (affine := _affine(operator)) is None:
        return {}
    source, gain, (low, high) = affine
    return {source: Range.of(np.array([needed.low - high, needed.high - low]) / gain)}


def probability_ranges(block: Block) -> dict[Value, Range]:
    """Map what holds probabilities, even as 1 - p or in per cent, to the range from 0 to 1."""
    found = dict.fromkeys(find_probabilities(block.operators), _UNIT)
    for op in block.operators:
        if _only_moves(op) and (sources := [found[v] for v in op.inputs if v in found]):
            found[op.output] = reduce(Range.joined, sources)
        elif (affine := _affine(op)) and affine[0] in found:
            source, gain, offsets = affine
            found[op.output] = Range.of(np.add.outer(np.multiply(found[source], gain), offsets))
    return found


def allow_for_certainty(
    block: Block, statistics: Statistics, probed: Mapping[Value, Range]
) -> Statistics:
    """Extend the ranges of the probabilities that reach an output, and of their logits.

    Any value is also extended to its `probed` range, which it has while an alarm is on.
    """
    full, reaching, needed = probability_ranges(block), set(block.outputs), dict[Value, Range]()
    for op in reversed(block.operators):
        found = _source_needs(op, needed[op.output]) if op.output in needed else {}
        if op.output in reaching and op.output in full:
            found = {op.output: full[op.output]}
            if op.kind in _LOGITS:
                found[op.inputs[0]] = _LOGITS[op.kind]
            elif divides_by_own_sum(op):
                found |= _softmax_needs(op)
            else:
                reaching.update(op.inputs)
        needed |= {value: each.joined(needed.get(value, each)) for value, each in found.items()}
    needed |= {value: each.joined(needed.get(value, each)) for value, each in probed.items()}

    def extended(ranges: dict[Value, Range]) -> dict[Value, Range]:
        return {value: seen.joined(needed.get(value, seen)) for value, seen in ranges.items()}

    seen, clipped = dict(statistics.ranges), dict(statistics.clipped)
    stretched = frozenset(v for v in needed.keys() & seen if needed[v].peak > 2 * seen[v].peak)
    return replace(
        statistics, ranges=extended(seen), clipped=extended(clipped), stretched=stretched
    )
