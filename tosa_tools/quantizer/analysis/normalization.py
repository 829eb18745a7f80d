"""Bounds a tensor that is divided by its own norm, sum or maximum.

Interval arithmetic takes the largest element over the smallest divisor, but the two never meet: no
term exceeds a sum of terms that are not negative.
"""

from collections.abc import Callable, Mapping

import numpy as np

from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.quant_params import Range
from tosa_tools.quantizer.analysis.functions import ElementwiseFunction, sample_points
from tosa_tools.quantizer.errors import NoIntegerForm
from tosa_tools.spec.types import Array

_POLE = 2.0**12  # A factor that grows this much towards zero has as good as a pole there.
_MARGIN = 1.001  # For what lies between the points that are tried.


def range_of_quotient(
    product: Operator,
    functions: Mapping[Value, ElementwiseFunction],
    range_of: Callable[[Value], Range],
) -> Range | None:
    """Return the range of a MUL whose one factor falls as its argument grows, or else None.

    The range is unknown if the factor has a pole that the other operand does not cancel. Any bound
    would then be so far above real data that a scale made for it rounded all of that to zero.
    """
    for x, factor in (product.inputs[:2], product.inputs[1::-1]):
        if (function := functions.get(factor)) is None or function.is_arithmetic:
            continue
        try:
            if found := _normalized(x, function, functions, range_of):
                return found
            if _has_pole(function, range_of(function.argument)):
                return Range()
        except NoIntegerForm:
            continue
    return None


def _has_pole(function: ElementwiseFunction, domain: Range) -> bool:
    if not domain.is_known:
        return False
    middle, end = np.abs(function(np.array([domain.peak / 2, domain.peak])))
    falls_gently = end <= middle <= 8 * end
    return bool(falls_gently and np.abs(function(sample_points(domain))).max() > _POLE * end)


def _normalized(
    x: Value,
    function: ElementwiseFunction,
    functions: Mapping[Value, ElementwiseFunction],
    range_of: Callable[[Value], Range],
) -> Range | None:
    terms = function.argument
    while reduction := terms.made_by("REDUCE_SUM", "REDUCE_MAX"):
        terms = reduction.inputs[0]
    source = functions[x].argument if x in functions else x
    is_of_source = terms is source or (terms in functions and functions[terms].argument is source)
    if terms is function.argument or not is_of_source or not range_of(source).is_known:
        return None

    def at_points(value: Value) -> Array:
        return points if value is source else functions[value](points)

    points = sample_points(range_of(source))
    least_totals = at_points(terms)
    if not (least_totals >= 0).all():
        return None
    # The total may be anything from the element's own term on.
    totals = np.union1d(least_totals, sample_points(range_of(function.argument)).clip(0))
    factors = np.nan_to_num(function(totals), nan=0.0, posinf=np.inf, neginf=-np.inf)
    largest = np.maximum.accumulate(np.abs(factors)[::-1])[::-1]
    elements = at_points(x)
    # Where a term underflows, its element is far below any step.
    bounds = (elements * largest[np.searchsorted(totals, least_totals)])[least_totals > 0]
    found = Range.of(np.append(bounds * _MARGIN, 0))
    if not found.is_known:
        return None
    return found if (factors >= 0).all() else Range.symmetric(found.peak)
