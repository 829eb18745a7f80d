"""Perturbs the rounding in a run, to measure how much of an error rounding can explain.

A sum that cancels, a tie, or a steep function after coarse quantisation gives a large error even
when the arithmetic is right. No fixed tolerance allows for that, but the output of such a layer
also moves under a small perturbation.
"""

from dataclasses import replace

import ml_dtypes
import numpy as np

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array, DType

PROBES = 4
_FP32_PERTURBATION = 4e-6  # The rounding error of a long sum, relative to its terms.
# Moving this share of the quantised values by one step adds slightly more noise than rounding did.
_MOVED_SHARE = 1 / 8


class Perturbation:
    """Perturbs the values of one run, a probe.

    Probes come in pairs of opposite sign, so that one of them crosses a tie.
    """

    def __init__(self, probe: int, is_calibrated: bool) -> None:
        self._random = np.random.default_rng(probe // 2)
        self._sign = -1 if probe % 2 else 1
        self._is_calibrated = is_calibrated

    def perturb_input(self, value: Value, array: Array) -> Array:
        """Perturb a float input of a layer, which is the same in reference and candidate."""
        if not value.dtype.is_float:
            return array
        share = max(_FP32_PERTURBATION, float(ml_dtypes.finfo(array.dtype).eps))
        signs = self._random.integers(0, 2, array.shape, np.int8) * 2 - 1
        moved = (array * (1 + np.float32(self._sign * share) * signs)).astype(array.dtype)
        return np.where(np.isfinite(moved), moved, array)

    def perturb_intermediate(self, value: Value, array: Array) -> Array:
        """Perturb a value inside a layer, if it is the result of rounding.

        Only a calibrated model rounds where the reference does not, so others are left unchanged.
        """
        producer = value.producer
        if self._is_calibrated and producer and _rounds(producer):
            return _nudged(array, value.dtype, self._random, 2 * _MOVED_SHARE)
        return array


def _rounds(operator: Operator) -> bool:
    if operator.kind == "CAST":
        is_quantizing = operator.output.dtype in (DType.INT8, DType.INT16)
        return operator.inputs[0].dtype.is_float and is_quantizing
    return operator.kind == "RESCALE"


def _nudged(quantized: Array, dtype: DType, random: np.random.Generator, share: float) -> Array:
    draws = random.random(quantized.shape, np.float32)
    moved = quantized.astype(np.int64) + (draws < share / 2) - (draws > 1 - share / 2)
    return np.asarray(np.clip(moved, *dtype.limits), quantized.dtype)


def with_other_weights(block: Block, probe: int) -> Block:
    """Copy a block with its int8 convolution weights rounded differently.

    Other values are shared.
    """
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
