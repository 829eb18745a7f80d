"""Runs an operator as if its integer constants had been rounded another way.

The file does not hold the real constants, but each stored one is within about a unit of them.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tosa_tools.executor.binding import bind
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array, DType

TABLE_UNIT = 128  # An INT16 table has an entry for so many inputs, and multiplies it by as much.
_SPIKE = 8
_FINE_PEAK = 96  # Weights that use all 8 bits have a larger one in most channels.
_MEAN_SHARE = 1 / 8  # Of its type, for a usual mean input.
_DIE = np.array([-1, 1, *[0] * 10], np.int8)


class NudgedConstants:
    """Moves each constant by up to one unit, and by the same wherever it is used."""

    def __init__(self, exact: Collection[Value], random: np.random.Generator) -> None:
        self._exact, self._random = exact, random
        self._nudged: dict[Value, Array | None] = {}

    def operands(self, operator: Operator, operands: Sequence[Array]) -> list[Array]:
        data = operator.data_inputs
        found = (self._of(value) if value in data else None for value in operator.inputs)
        return [x if new is None else new for x, new in zip(operands, found, strict=True)]

    def _of(self, value: Value) -> Array | None:
        if (data := value.data) is None or not value.dtype.is_integer or value in self._exact:
            return None
        if value not in self._nudged:
            self._nudged[value] = None
            if data.size and not -1 <= data.min() <= data.max() <= 1:  # Those select and add.
                self._nudged[value] = nudged(data, value.dtype, self._random)
        return self._nudged[value]

    def error(self, operator: Operator, x: Array) -> Array | int:
        """Draw the error of an operator whose result is not exact for exact operands."""
        shape = operator.output.shape
        if operator.kind in ("AVG_POOL2D", "INTDIV") or (
            operator.kind == "TABLE" and x.itemsize == 1
        ):
            return _nudges(shape, self._random)
        if operator.has(Trait.CONVOLUTION):
            return self._bias_correction(operator)
        if operator.kind != "TABLE" or (entries := operator.inputs[1].data) is None:
            return 0
        errors = (
            (interpolation_errors(entries) + 1)
            * TABLE_UNIT
            * _nudges([entries.size - 1], self._random)
        )
        return np.asarray(errors[x.astype(np.intp) // TABLE_UNIT + errors.size // 2])

    def _bias_correction(self, convolution: Operator) -> Array | int:
        """Draw what a bias may hold to cancel the error of coarse weights on the mean input.

        It stays where the input is silent, and the weights themselves make no error.
        """
        x, weights, channels = *convolution.inputs[:2], convolution.output.shape[-1]
        if (other := self._of(weights)) is None or (abs(other) > _FINE_PEAK).sum() > channels / 2:
            return 0
        lost = _nudges([channels, other.size // channels], self._random).sum(1)
        return np.asarray(lost * (x.dtype.limits[1] * _MEAN_SHARE))


def _nudges(shape: Sequence[int], random: np.random.Generator) -> Array:
    """Draw -1, 0 or 1, with twice the variance that rounding to the nearest has."""
    return _DIE.take(random.integers(0, _DIE.size, tuple(shape), np.uint8))


def nudged(stored: Array, dtype: DType, random: np.random.Generator) -> Array:
    low, high = dtype.limits
    return np.asarray(stored.clip(low + 1, high - 1) + _nudges(stored.shape, random))


def run_on(operator: Operator, operands: Sequence[Array]) -> Array:
    """Run an operator on these arrays, even in place of its constant data."""
    data = operator.data_inputs
    inputs = [Value(v.dtype, v.shape) if v in data else v for v in operator.inputs]
    kernel, taken = bind(replace(operator, inputs=inputs))
    return np.asarray(kernel(*(x for v, x in zip(inputs, operands, strict=True) if v in taken)))


def interpolation_errors(entries: Array) -> Array:
    """Estimate how far each straight piece of a table is from the curve, by the bends at its ends.

    One entry that stands out from smooth neighbours is a fault, and must not widen the tolerance.
    """
    bends = np.pad(np.diff(entries.astype(np.float64), 2), 1, "edge")
    around = np.pad(bends, 1)
    # A spike bends one way at its entry, and half as much the other way on each side.
    misfits = np.abs(bends + 2 * around[:-2]) + np.abs(bends + 2 * around[2:])
    sizes = np.where(misfits * _SPIKE < np.abs(bends), 0, np.abs(bends))
    return np.asarray(np.minimum(sizes[:-1], sizes[1:]) / 2)
