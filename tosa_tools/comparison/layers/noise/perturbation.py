"""Perturbs the values of a run, to measure how much of a layer's error it can explain.

A sum that cancels, a tie, coarse weights or a steep function after rounding give a large error even
when the arithmetic is right. No fixed tolerance allows for that, but the result of such a layer
also moves when it is rounded differently. Such a run is a *probe*.
"""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import Protocol

import ml_dtypes
import numpy as np

from tosa_tools.comparison.layers.labeled import LabeledValue
from tosa_tools.comparison.layers.noise.constants import ConstantNoise
from tosa_tools.comparison.layers.noise.roles import last_roundings, leading_limbs, whole_numbers
from tosa_tools.comparison.layers.noise.rounding import stochastically_rounded, unrounded
from tosa_tools.comparison.layers.noise.saturation import Saturation
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.types import Array

_FP32_PERTURBATION = 4e-6  # The rounding error of a long sum, relative to its terms.
# Later probes often round the far way, because a jump can make much of a small rounding error.
_FAIR_PROBES, _LEAST_CHANCE = 12, 0.15


class Perturbed(Enum):
    """Says what a probe perturbs. Each of the first three includes those before it."""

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

    def __init__(
        self, block: Block, labeled: Collection[LabeledValue], constants: ConstantNoise
    ) -> None:
        self.constants = constants
        self.whole_numbers = whole_numbers(block)
        self.leading_limbs = leading_limbs(block)
        # The tolerance allows for these, so they are rounded to the nearest.
        self.last_roundings = last_roundings(block, {x.value for x in labeled if x.step})
        self.last_roundings |= self.leading_limbs  # The next limb has no room for more.
        self._saturation = Saturation(block, {x.value for x in labeled})

    def perturbation(self, kind: Perturbed, seed: int) -> Perturbation:
        return self._saturation if kind is Perturbed.SATURATION else _Rounding(self, kind, seed)


class _Rounding:
    def __init__(self, shared: Perturber, kind: Perturbed, seed: int) -> None:
        self._shared, self._seed, self._rounds = shared, seed, kind is not Perturbed.FLOATS
        self._constants = shared.constants if kind is Perturbed.CONSTANTS else None
        self._random = np.random.default_rng(seed)
        # Floats move in pairs of probes with opposite signs, so that one of them crosses a tie.
        self._signs, self._sign = np.random.default_rng(seed // 2), -1 if seed % 2 else 1

    def given(self, labeled: LabeledValue, tensor: Array) -> Array:
        if self._rounds and labeled.step:
            return self._rounded(labeled.steps(tensor), labeled.value)
        return self.input(labeled.value, labeled.store(tensor))

    def input(self, value: Value, array: Array) -> Array:
        if not value.dtype.is_float:
            return array
        share = max(_FP32_PERTURBATION, float(ml_dtypes.finfo(array.dtype).eps))
        signs = self._signs.integers(0, 2, array.shape, np.int8) * 2 - 1
        moved = (array * (1 + np.float32(self._sign * share) * signs)).astype(array.dtype)
        return np.where(np.isfinite(moved), moved, array)

    def computed(self, operator: Operator, operands: Sequence[Array], result: Array) -> Array:
        if operator.kind == "CAST" and operator.inputs[0].dtype.is_integer:
            result = self.input(operator.output, result)
        value, constants = operator.output, self._constants
        if not self._rounds or value in self._shared.whole_numbers:
            return result
        is_last = value in self._shared.last_roundings
        exact = unrounded(operator, operands)
        error = constants.draw(operator, operands, self._seed, self._random) if constants else None
        if operator.kind == "MATMUL" and self._shared.leading_limbs.issuperset(operator.inputs[:2]):
            # The product of the low limbs may be left out. Each of its terms is about this large.
            error = self._random.normal(size=result.shape) * operands[0].shape[-1] / 12
        if error is not None:
            exact = (result.astype(np.float64) if exact is None else exact) + error
        elif exact is None or is_last:
            return result
        return value.dtype.nearest(exact, 0) if is_last else self._rounded(exact, value)

    def _rounded(self, exact: Array, value: Value) -> Array:
        least_chance = _LEAST_CHANCE if self._seed >= _FAIR_PROBES else 0.0
        return stochastically_rounded(exact, value.dtype, self._random, least_chance)
