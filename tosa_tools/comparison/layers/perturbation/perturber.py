"""Perturbs the values of a run.

A sum that cancels, a tie, coarse weights or a steep function after rounding give a large error even
when the arithmetic is right. No fixed tolerance allows for that, but the result of such a layer
also deviates when it is rounded differently.
"""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import Protocol

import ml_dtypes
import numpy as np

from tosa_tools.comparison.layers.perturbation.constants import NudgedConstants, nudged, run_on
from tosa_tools.comparison.layers.perturbation.roles import (
    last_roundings,
    whole_numbers,
    with_remainders,
)
from tosa_tools.comparison.layers.perturbation.rounding import stochastically_rounded, unrounded
from tosa_tools.comparison.layers.perturbation.saturation import Saturation
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.runtime.labeled import LabeledValue
from tosa_tools.spec.types import Array

_FP32_PERTURBATION = 4e-6  # The rounding error of a long sum, relative to its terms.


class Perturbed(Enum):
    """Says what a run perturbs. Each of the first three includes those before it."""

    FLOATS = auto()
    ROUNDING = auto()
    CONSTANTS = auto()
    SATURATION = auto()


class Perturbation(Protocol):
    def given(self, labeled: LabeledValue, tensor: Array) -> Array:
        """Return what a labelled value holds in this run, for a tensor of the reference."""

    def input(self, value: Value, array: Array) -> Array:
        """Return what an input of the graph without a label holds in this run."""

    def computed(self, operator: Operator, operands: Sequence[Array], result: Array) -> Array:
        """Return what an operator gives in this run, for the result that it computed."""


class Perturber:
    """Knows which values of a block may be perturbed, and creates the perturbation of each run."""

    def __init__(self, block: Block, labeled: Collection[LabeledValue]) -> None:
        self.whole_numbers = whole_numbers(block)
        # The tolerance allows for these, so they are rounded to the nearest.
        self.last_roundings = last_roundings(block, {x.value for x in labeled if x.step})
        self.unperturbed_roundings = self.last_roundings | with_remainders(block)

    def perturbation(self, kind: Perturbed, seed: int) -> Perturbation:
        if kind is Perturbed.SATURATION:
            return Saturation(self.whole_numbers | self.last_roundings)
        return _Rounding(self, kind, seed)


class _Rounding:
    def __init__(self, shared: Perturber, kind: Perturbed, seed: int) -> None:
        self._shared, self._kind, self._random = shared, kind, np.random.default_rng(seed)
        self._constants = NudgedConstants(shared.whole_numbers, self._random)
        # Floats move in pairs of runs with opposite signs, so that one of them crosses a tie.
        self._signs, self._sign = np.random.default_rng(seed // 2), -1 if seed % 2 else 1

    def given(self, labeled: LabeledValue, tensor: Array) -> Array:
        if self._kind is Perturbed.ROUNDING and labeled.step:
            return self._rounded(labeled.steps(tensor), labeled.value)
        return self.input(labeled.value, labeled.store(tensor))

    def input(self, value: Value, array: Array) -> Array:
        if not value.dtype.is_float:
            is_nudged = self._kind is Perturbed.CONSTANTS and any(x.params for x in value.labels)
            return nudged(array, value.dtype, self._random) if is_nudged else array
        share = max(_FP32_PERTURBATION, float(ml_dtypes.finfo(array.dtype).eps))
        signs = self._signs.integers(0, 2, array.shape, np.int8) * 2 - 1
        moved = (array * (1 + np.float32(self._sign * share) * signs)).astype(array.dtype)
        return np.where(np.isfinite(moved), moved, array)

    def computed(self, operator: Operator, operands: Sequence[Array], result: Array) -> Array:
        value, error = operator.output, np.zeros(())
        if operator.kind == "CAST" and operator.inputs[0].dtype.is_integer:
            result = self.input(value, result)
        if self._kind is Perturbed.FLOATS or value in self._shared.whole_numbers:
            return result
        if self._kind is Perturbed.CONSTANTS and not operator.touches_floats:
            others = self._constants.operands(operator, operands)
            if any(new is not old for new, old in zip(others, operands, strict=True)):
                operands, result = others, run_on(operator, others)
            error = np.asarray(self._constants.error(operator, operands[0]))
        if error.any():
            return value.dtype.nearest(result + error.astype(np.float64), 0)
        is_kept = value in self._shared.unperturbed_roundings
        exact = None if is_kept else unrounded(operator, operands)
        return result if exact is None else self._rounded(exact, value)

    def _rounded(self, exact: Array, value: Value) -> Array:
        # A jump can make much of a small rounding error, so those often go the far way too.
        is_fair = self._kind is Perturbed.ROUNDING
        return stochastically_rounded(exact, value.dtype, self._random, is_fair)
