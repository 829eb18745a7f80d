"""Recomputes an operator's result before it was rounded and saturated, and rounds it otherwise."""

from collections.abc import Sequence

import numpy as np

from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array, DType

_EXACT = 1e-4  # In steps. A fraction below this is only the error of a multiplier or of a float.
_LEAST_CHANCE = 0.1  # Of going the far way, unless the rounding is fair.


def unrounded(operator: Operator, operands: Sequence[Array]) -> Array | None:
    """Return the exact result of an operator that rounds to integers, or None for any other."""
    kind, x = operator.kind, operands[0]
    if not operator.output.dtype.is_integer:
        return None
    if kind == "CAST" and operator.inputs[0].dtype.is_float:
        return x.astype(np.float64)
    if kind == "RESCALE" and not _is_unsigned(operator):
        multiplier, shift, before, after = (each.astype(np.int64) for each in operands[1:])
        exact = (x - before.astype(np.float64)) * np.ldexp(multiplier, -shift, dtype=float) + after
        return np.asarray(exact).reshape(x.shape)
    if kind == "MUL" and (shift := operands[2].item()):
        return np.asarray(x.astype(np.float64) * operands[1] / 2.0**shift)
    if kind == "ARITHMETIC_RIGHT_SHIFT":
        return np.asarray(x / 2.0 ** operands[1])
    return None


def _is_unsigned(rescale: Operator) -> bool:
    return bool(rescale.attributes["input_unsigned"] or rescale.attributes["output_unsigned"])


def stochastically_rounded(
    exact: Array, dtype: DType, random: np.random.Generator, is_fair: bool
) -> Array:
    """Round up or down at random. If that `is_fair`, the mean is exact. A whole number stays.

    Equal numbers go the same way, as they really do, so their errors add up instead of cancelling.
    """
    factor, start = random.uniform(1000, 2000, 2)
    draws = exact * factor + start
    draws -= np.floor(draws)
    if not is_fair:
        draws = (draws - _LEAST_CHANCE) / (1 - 2 * _LEAST_CHANCE)
    rounded = np.floor(exact + np.clip(draws, _EXACT, 1 - _EXACT))
    if not np.isfinite(rounded).all():
        rounded = np.nan_to_num(np.where(np.isfinite(rounded), rounded, exact))
    return np.asarray(np.clip(rounded, *dtype.limits), dtype.numpy)
