"""Looks up a function of a positive number over its whole 31-bit range.

A logarithm, a root or a reciprocal is smooth within each octave, but no evenly spaced table can
follow it towards zero. So the argument is normalised with CLZ, as a float would be, and each of its
32 octaves gets 16 of the table's entries.
"""

from dataclasses import dataclass

import numpy as np

from tosa_tools.ir.builder import constant, filled
from tosa_tools.ir.graph import Value
from tosa_tools.ir.quant_params import QuantParams, Range
from tosa_tools.quantizer.analysis.functions import sample_points
from tosa_tools.quantizer.lowering.arithmetic import Arithmetic
from tosa_tools.quantizer.lowering.fixed_point import FixedPoint
from tosa_tools.quantizer.lowering.tables import Function, Tolerance, values_on
from tosa_tools.spec.types import Array, DType

_OCTAVES, _ENTRIES = 32, 16
_INDEX_STEPS = 128  # Between two entries of a TABLE.
# An octave's last entry is not the next one's first, so each octave can have its own exponent.
_OCTAVE_SPAN, _USED_SPAN = _ENTRIES * _INDEX_STEPS, (_ENTRIES - 1) * _INDEX_STEPS


def octave_knots(scale: float) -> Array:
    """Return the argument for each entry, as [octave, entry]. The first octave holds only zero."""
    starts = np.concatenate([[0], 2.0 ** np.arange(_OCTAVES - 1)])
    return np.asarray(np.outer(starts, np.linspace(1, 2, _ENTRIES)) * scale)


def fit_octaves(
    function: Function, domain: Range, scale: float, tolerance: Tolerance
) -> Array | None:
    """Return a function's values at the knots, or None if they do not follow it closely enough.

    Below the domain it goes on for as long as it stays near its usual size, as a logarithm does.
    """
    points, knots = sample_points(domain), octave_knots(scale)
    exact = values_on(function, points := points[points >= scale])
    highest = knots[knots >= domain.high].min(initial=knots.max())
    values = function(knots.clip(None, highest))
    is_tame = np.abs(values) <= 4 * np.abs(exact).max(initial=0)
    if not is_tame.any():
        return None
    values = function(knots.clip(knots[is_tame].min(), highest))
    errors = np.abs(np.interp(points, knots.ravel(), values.ravel()) - exact)
    return values if (errors <= 4 * tolerance.at(exact)).all() else None


@dataclass(frozen=True)
class OctaveIndex:
    """Holds a normalised argument, ready for look-ups."""

    arithmetic: Arithmetic
    leading_zeros: Value
    index: Value

    @staticmethod
    def of(arithmetic: Arithmetic, x: Value) -> "OctaveIndex":
        """Normalise an INT32 tensor that is not negative."""
        builder, rank = arithmetic.builder, x.rank
        zeros = builder.emit("CLZ", x)
        mantissa = builder.emit("LOGICAL_LEFT_SHIFT", x, arithmetic.with_scalar("SUB", zeros, 1))
        within = builder.multiply(mantissa, filled(_USED_SPAN, DType.INT32, rank), shift=30)
        # That runs from one span to two. Zero falls below the table, and saturates at its start.
        start = builder.multiply(zeros, filled(_OCTAVE_SPAN, DType.INT32, rank))
        offset = _OCTAVES * _OCTAVE_SPAN - _USED_SPAN + DType.INT16.limits[0]
        index = arithmetic.with_scalar("ADD", builder.emit("SUB", within, start), offset)
        return OctaveIndex(arithmetic, zeros, builder.rescale(index, DType.INT16))

    def interpolate(self, values: Array) -> FixedPoint:
        """Look up a function that has these values at `octave_knots`, to 16 bits of their peak."""
        flat = np.append(values, values[-1, -1])
        scale = float(max(np.abs(flat).max(), np.abs(np.diff(flat)).max() * 1.0001) or 1) / 32767
        return emit_table(self.arithmetic, self.index, np.rint(flat / scale), scale)

    def by_octave(self, numbers: Array) -> Value:
        """Look up one small whole number for each octave, as INT32."""
        builder, entries = self.arithmetic.builder, np.zeros(256)
        entries[128 + _OCTAVES - np.arange(_OCTAVES)] = numbers
        index = builder.rescale(self.leading_zeros, DType.INT8)
        return builder.cast(
            builder.emit("TABLE", index, constant(entries, DType.INT8)), DType.INT32
        )


def emit_table(arithmetic: Arithmetic, index: Value, entries: Array, scale: float) -> FixedPoint:
    """Emit an INT16 TABLE. Its result has seven more bits than its entries."""
    value = arithmetic.builder.emit("TABLE", index, constant(entries, DType.INT16))
    return FixedPoint.of(value, scale / _INDEX_STEPS, float(np.abs(entries).max()) * _INDEX_STEPS)


def round_table(arithmetic: Arithmetic, result: FixedPoint) -> FixedPoint:
    """Round a TABLE's result to the 16 bits of its entries. Vela fuses the two into one look-up."""
    return arithmetic.requantize(result, QuantParams(DType.INT16, result.scale * _INDEX_STEPS))
