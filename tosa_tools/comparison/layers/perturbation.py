"""Rounds in other ways than a run did, to measure how much of an error rounding can explain.

A sum that cancels, a tie, or a steep function after a coarse grid makes a large error out of right
arithmetic. No fixed tolerance knows that, but such a layer also moves when it is shaken.
"""

from dataclasses import replace

import ml_dtypes
import numpy as np

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array, DType

PROBES = 4
_FP32_PERTURBATION = 4e-6  # The rounding of a long sum, as a share of its terms.
# Moving this share of the codes by one step adds a little more noise than rounding them did.
_MOVED_SHARE = 1 / 8


class Perturbation:
    """Probes come in pairs of opposite sign, so that one of them crosses a tie."""

    def __init__(self, probe: int, is_calibrated: bool) -> None:
        self._random = np.random.default_rng(probe // 2)
        self._sign = -1 if probe % 2 else 1
        self._is_calibrated = is_calibrated

    def given(self, value: Value, array: Array) -> Array:
        """An input of a layer, which both sides have alike."""
        if not value.dtype.is_float:
            return array
        share = max(_FP32_PERTURBATION, float(ml_dtypes.finfo(array.dtype).eps))
        signs = self._random.integers(0, 2, array.shape, np.int8) * 2 - 1
        moved = (array * (1 + np.float32(self._sign * share) * signs)).astype(array.dtype)
        return np.where(np.isfinite(moved), moved, array)

    def hidden(self, value: Value, array: Array) -> Array:
        """A value inside a layer. Only calibration rounds where the reference does not."""
        producer = value.producer
        if self._is_calibrated and producer and _rounds(producer):
            return _nudged(array, value.dtype, self._random, 2 * _MOVED_SHARE)
        return array


def _rounds(operator: Operator) -> bool:
    if operator.kind == "CAST":
        gives_codes = operator.output.dtype in (DType.INT8, DType.INT16)
        return operator.inputs[0].dtype.is_float and gives_codes
    return operator.kind == "RESCALE"


def _nudged(codes: Array, dtype: DType, random: np.random.Generator, share: float) -> Array:
    draws = random.random(codes.shape, np.float32)
    moved = codes.astype(np.int64) + (draws < share / 2) - (draws > 1 - share / 2)
    return np.asarray(np.clip(moved, *dtype.limits), codes.dtype)


def with_other_weights(block: Block, probe: int) -> Block:
    """A copy whose int8 filters are rounded differently. It shares all other values."""
    random = np.random.default_rng([probe, 1])
    others: dict[Value, Value] = {}

    def perturbed(operator: Operator) -> Operator:
        if not operator.has(Trait.CONVOLUTION):
            return operator
        source, weights, *rest = operator.inputs
        if weights.data is None or weights.dtype is not DType.INT8:
            return operator
        if weights not in others:
            data = _nudged(weights.data, weights.dtype, random, _MOVED_SHARE)
            others[weights] = Value(weights.dtype, weights.shape, weights.name, data)
        return replace(operator, inputs=[source, others[weights], *rest])

    return replace(block, operators=list(map(perturbed, block.operators)))
