"""Computes the logarithm of a power spectrum in two ranges, where 32 bits cannot span it.

A logarithm needs the same relative precision at every level, and a square doubles the octaves
between the quietest level and the loudest. So the power is computed again from amplitudes that are
clamped, which is exact below a threshold t, and has a much finer scale. Then

    f(power) = f(max(power, t)) + f(min(quiet power, t)) - f(t)
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tosa_tools.ir.builder import filled
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.quant_params import Range
from tosa_tools.passes.rewriting import rewrite
from tosa_tools.quantizer.analysis.filters import has_constant_weights
from tosa_tools.quantizer.analysis.functions import ElementwiseFunction, find_functions
from tosa_tools.quantizer.analysis.powers import (
    find_powers,
    is_square,
    is_sum_of_squares,
    least_gain,
    terms_in,
)
from tosa_tools.quantizer.calibration.statistics import Statistics
from tosa_tools.quantizer.errors import NoIntegerForm
from tosa_tools.spec.types import DType

_WIDEST_SINGLE = 2.0**16  # The largest level over the least, up to which one range will do.
_WIDEST_LOUD = 2.0**18  # The loud range keeps some bits at the threshold.
_FLAT = 0.25  # Where a logarithm is within this of its floor, its argument needs few bits.


def without_weight_feedback(block: Block, statistics: Statistics) -> Statistics:
    """Have the weights of such sums rounded to the nearest, which keeps each relative error small.

    GPTQ and bias correction would move a loud term's error to the quiet ones.
    """
    sums = (value.producer for value in find_powers(block.operators))
    weights = {op.inputs[1] for op in sums if op and has_constant_weights(op)}
    moments = {key: each for key, each in statistics.moments.items() if key[1] not in weights}
    return replace(statistics, moments=moments)


def find_candidates(block: Block) -> dict[Value, ElementwiseFunction]:
    """Find the logarithms of a sum of squares, and the roots of one on their way to a logarithm."""
    functions, found = find_functions(block.operators), {}
    before_logarithm, inside = set[Value](), set[Operator]()
    for operator in reversed(block.operators):
        result = operator.output
        is_root = operator.kind == "RECIPROCAL" and operator.inputs[0].made_by("RSQRT")
        if operator.kind == "LOG" or result in before_logarithm:
            before_logarithm.update(operator.inputs)
        if operator in inside or result.dtype is not DType.FP32 or result not in functions:
            continue
        if operator.kind == "LOG" or (is_root and result in before_logarithm):
            inside.update(functions[result].operators)
            if is_sum_of_squares(functions[result].argument):
                found[result] = functions[result]
    return found


def _threshold(function: ElementwiseFunction, seen: Range) -> float | None:
    """Return the level between the two ranges, or None if one range will do."""
    levels = np.geomspace(*seen, 256)
    try:
        results = function(levels)
    except NoIntegerForm:
        return None
    if not np.isfinite(results).all():
        return None
    is_logarithm = function.operators[-1].kind == "LOG"
    least = float(levels[np.argmax(np.abs(results - results[0]) > _FLAT * is_logarithm)])
    if seen.high < least * _WIDEST_SINGLE:
        return None
    return max(math.sqrt(least * seen.high), seen.high / _WIDEST_LOUD)


def _quiet(editor: Editor, value: Value, limit: float) -> Value:
    """Compute a sum of squares again, so that it is exact up to the limit and little larger."""
    operator = value.producer
    assert operator
    if is_square(operator):
        clamped = editor.clamp(operator.inputs[0], -math.sqrt(limit), math.sqrt(limit))
        return editor.copy(operator, clamped, clamped)
    limit /= least_gain(operator) or 1
    terms = {term: _quiet(editor, term, limit) for term in terms_in(operator)}
    return editor.copy(operator, *(terms.get(each, each) for each in operator.inputs))


def applied(editor: Editor, function: ElementwiseFunction, x: Value) -> Value:
    values = {function.argument: x}
    for operator in function.operators:
        values[operator.output] = editor.copy(
            operator, *(values.get(v, v) for v in operator.inputs)
        )
    return values[function.operators[-1].output]


def split(
    block: Block, candidates: Mapping[Value, ElementwiseFunction], seen: Mapping[Value, Range]
) -> None:
    def rule(editor: Editor, operator: Operator) -> Value | None:
        function = candidates.get(operator.output)
        if function is None or function.argument not in seen:
            return None
        power = function.argument
        if (threshold := _threshold(function, seen[power])) is None:
            return None
        loud = applied(editor, function, editor.clamp(power, threshold, math.inf))
        quiet = applied(
            editor, function, editor.clamp(_quiet(editor, power, threshold), 0, threshold)
        )
        at_threshold = filled(function(np.array([threshold])).item(), DType.FP32, power.rank)
        return editor.emit("ADD", loud, editor.emit("SUB", quiet, at_threshold))

    rewrite(block, rule)
