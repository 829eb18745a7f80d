"""Moves the elements that saturate inside a layer, to show which of its results they affect.

Data beyond a calibrated range saturates, which is no fault. At a label the reference is clipped
too, but inside a layer it cannot be.
"""

from collections.abc import Collection, Sequence

import numpy as np

from tosa_tools.comparison.layers.labeled import LabeledValue
from tosa_tools.comparison.layers.noise.roles import after_reductions, keeps_steps
from tosa_tools.comparison.layers.noise.rounding import unrounded
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.types import Array, DType

# How far an element may move from the low and from the high end, in halves of the type's range.
Shares = tuple[float, float]

_NONE, _WHOLE = (0.0, 0.0), (1.0, 1.0)
_FAINT = 0.01  # In steps.
_INDEX_SHARE = 1 / 8  # A table's index saturates by design where the function is flat.
# A second limit may follow at half the first. An element must not be moved onto that one.
_WIDE_SHARE = 1 / 3
_RECTIFYING = ("Clip", "Max", "Relu")  # Saturation at zero does the work of these nodes.


class Saturation:
    def __init__(self, block: Block, labeled: Collection[Value]) -> None:
        # A maximum or a sum puts a table's index at the very end of its domain by design.
        self._at_ends = after_reductions(block, labeled)
        self._wide_limits = _wide_limits(block)
        self._shares: dict[Value, Shares] = {}
        for operator in reversed(block.operators):
            low, high = self._shares_for(operator)
            for value in operator.inputs:
                if value not in labeled:
                    known = self._shares.get(value, _NONE)
                    self._shares[value] = max(low, known[0]), max(high, known[1])

    def _shares_for(self, reader: Operator) -> Shares:
        if keeps_steps(reader):
            # On the way to a label with the same range, the saturation is that label's.
            return self._shares.get(reader.output, _NONE)
        if reader.kind == "TABLE" and (entries := reader.inputs[1].data) is not None:
            return _INDEX_SHARE * bool(entries[0]), _INDEX_SHARE * bool(entries[-1])
        return _WHOLE

    def given(self, labeled: LabeledValue, tensor: Array) -> Array:
        stored = labeled.store(tensor)
        if not labeled.step:
            return stored
        exact = labeled.steps(tensor)
        return _mirrored(exact, stored, labeled.value.dtype, _WHOLE)

    def input(self, value: Value, array: Array) -> Array:
        return array

    def computed(self, operator: Operator, operands: Sequence[Array], result: Array) -> Array:
        if operator in self._wide_limits:
            x, limit = (each.astype(np.int64) for each in operands)
            moves = np.minimum(np.abs(x - result), np.abs(limit) * _WIDE_SHARE) * np.sign(limit)
            return np.asarray(result - moves, result.dtype)
        if operator.kind == "TABLE":
            x, entries = operands
            if x.itemsize == 1:
                saturated = np.isin(x, DType.INT8.limits) & (operator.inputs[0] in self._shares)
                if operator.output in self._shares:
                    saturated |= _is_clipped(entries, result)
                return _jumped(entries, result, saturated)
            if not (entries[0] or entries[-1]):
                # It corrects another table, perhaps at the kink where that one's domain ends.
                return result * (operator.inputs[0] in self._at_ends)
            return _beyond_domain(x, entries, result)
        shares, dtype = self._shares.get(operator.output, _NONE), operator.output.dtype
        if shares == _NONE or dtype.bits > 16 or (exact := unrounded(operator, operands)) is None:
            return result
        starts_at_zero = operator.kind == "RESCALE" and operands[4].item() == dtype.limits[0]
        if starts_at_zero and any(origin.op_type in _RECTIFYING for origin in operator.origins):
            shares = 0.0, shares[1]
        return _mirrored(exact, result, dtype, shares)


def _wide_limits(block: Block) -> set[Operator]:
    """Find each MAXIMUM and MINIMUM that together limit the magnitude of an INT32 value."""
    found: set[Operator] = set()
    for upper in block.operators:
        if upper.kind != "MINIMUM" or upper.output.dtype is not DType.INT32:
            continue
        if (lower := upper.inputs[0].made_by("MAXIMUM")) is None:
            continue
        low, high = lower.inputs[1].data, upper.inputs[1].data
        is_symmetric = low is not None and high is not None and np.array_equal(-low, high)
        if is_symmetric and all(origin.op_type != "Clip" for origin in upper.origins):
            found |= {lower, upper}
    return found


def _mirrored(exact: Array, stored: Array, dtype: DType, shares: Shares) -> Array:
    """Move each saturated element inwards by as much as saturation took from it."""
    low, high = dtype.limits
    if low <= exact.min() and exact.max() <= high:
        return stored
    up = np.clip(low - exact, 0, shares[0] * high)
    down = np.clip(exact - high, 0, shares[1] * high)
    moves = np.nan_to_num(np.ceil(up - _FAINT) - np.ceil(down - _FAINT))
    return np.asarray(np.clip(stored + moves, low, high), stored.dtype)


def _is_clipped(entries: Array, result: Array) -> Array:
    """Mark the results of an INT8 table at a limit that few entries reach, as beside a pole."""
    limits = [end for end in DType.INT8.limits if np.mean(entries == end) <= _INDEX_SHARE]
    return np.isin(result, limits)


def _jumped(entries: Array, result: Array, saturated: Array) -> Array:
    """Move the saturated results of an INT8 table by its largest jump, which may recur."""
    jump = np.abs(np.diff(entries.astype(np.int32))).max()
    moves = np.where(saturated, np.where(result < 0, jump, -jump), 0)
    return np.asarray(np.clip(result + moves, *DType.INT8.limits), result.dtype)


def _beyond_domain(x: Array, entries: Array, result: Array) -> Array:
    """Move the results of an INT16 table where it is flat beyond the domain that it was fit to.

    They move as far as the last slope would take them. A table that levels out, or ends at zero as
    a Relu does, is meant to be flat there.
    """
    slopes = np.abs(np.diff(entries.astype(np.float64)))
    if not (sloping := np.flatnonzero(slopes)).size:
        return result
    first, last, places = sloping[0], sloping[-1], x / 128 + slopes.size // 2
    low, high = (
        ends.max() if entry and ends.max() > 1 else 0
        for entry, ends in (
            (entries[0], slopes[first:][:2]),
            (entries[-1], slopes[: last + 1][-2:]),
        )
    )
    below = low * (first + 1 - places) * (places < first)
    above = high * (places - last) * (places > last + 1)
    moves = np.minimum((below + above) * 128, np.abs(result)) * np.sign(result)
    return np.asarray(result - moves, result.dtype)
