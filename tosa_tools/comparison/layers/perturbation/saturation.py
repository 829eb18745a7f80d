"""Moves the elements that saturate inside a layer, to show which of its results they affect.

Data beyond a calibrated range saturates, which is no fault. At a label the reference is clipped
too, but inside a layer it cannot be.
"""

from collections.abc import Collection, Sequence

import numpy as np

from tosa_tools.comparison.layers.perturbation.constants import TABLE_UNIT
from tosa_tools.comparison.layers.perturbation.rounding import unrounded
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.runtime.labeled import LabeledValue
from tosa_tools.spec.types import Array

FARTHEST = 1 / 8  # Of its size. So a maximum with zero moves nothing, and a flat table little.
_RECTIFYING = ("Clip", "Max", "Relu")  # Saturation at the low end may be the work of these nodes.


class Saturation:
    def __init__(self, unmoved: Collection[Value]) -> None:
        self._unmoved = unmoved

    def given(self, labeled: LabeledValue, tensor: Array) -> Array:
        stored = labeled.store(tensor)
        return _mirrored(labeled.steps(tensor), stored) if labeled.step else stored

    def input(self, value: Value, array: Array) -> Array:
        return array

    def computed(self, operator: Operator, operands: Sequence[Array], result: Array) -> Array:
        is_unmoved = operator.output in self._unmoved and not _limits_range(operator)
        if is_unmoved or not operator.output.dtype.is_integer:
            return result
        if operator.kind == "TABLE":
            return _beyond_domain(operands[0], operands[1], result)
        exact = unrounded(operator, operands)
        if operator.kind in ("CLAMP", "MAXIMUM", "MINIMUM"):
            varying = [x for v, x in zip(operator.inputs, operands, strict=True) if v.data is None]
            exact = varying[0] if len(varying) == 1 else None
        elif exact is not None and any(x.op_type in _RECTIFYING for x in operator.origins):
            exact = np.maximum(exact, result)
        return result if exact is None else _mirrored(exact, result)


def _limits_range(operator: Operator) -> bool:
    """Return whether it saturates an INT32 tensor, whose range is narrower than its type's."""
    is_asked = any(x.op_type in (*_RECTIFYING, "Min") for x in operator.origins)
    is_scaled = any(label.params for label in operator.output.labels)
    return operator.kind in ("MAXIMUM", "MINIMUM") and is_scaled and not is_asked


def _mirrored(exact: Array, stored: Array) -> Array:
    """Move each saturated element towards zero, by as much as saturation took from it."""
    lost, kept = np.abs(np.nan_to_num(exact - stored.astype(np.float64))), stored.astype(np.float64)
    moves = np.minimum(np.rint(lost), np.abs(kept) * FARTHEST) * np.sign(kept)
    return np.asarray(np.rint(kept - moves), stored.dtype)


def _beyond_domain(x: Array, entries: Array, result: Array) -> Array:
    """Treat the flat ends of a table as saturation, if it has not levelled out by then."""
    slopes, unit = np.diff(entries.astype(np.float64)), TABLE_UNIT if x.itemsize > 1 else 1
    if not (sloping := np.flatnonzero(slopes)).size:
        return result
    first, last, places = sloping[0], sloping[-1], x / unit + entries.size // 2
    # The piece in which the domain ends is partly flat, so its neighbour counts too.
    low, high = (np.abs(ends).max() - 1 for ends in (slopes[first:][:2], slopes[: last + 1][-2:]))
    lost = low * np.maximum(first + 1 - places, 0) + high * np.maximum(places - last, 0)
    return _mirrored(result + lost * unit, result)
