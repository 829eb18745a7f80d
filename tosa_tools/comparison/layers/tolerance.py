"""Decides how far each element of a layer may differ when the layer gets the reference's inputs."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.comparison.layers.groups import Group
from tosa_tools.comparison.layers.metrics import distance, energy
from tosa_tools.comparison.tolerance import Policy
from tosa_tools.spec.types import Array, is_float

# The kernels of these operators have an absolute error, however small the result is.
_SATURATING = frozenset(
    {"Celu", "Cos", "Elu", "Erf", "GRU", "Gelu", "LSTM", "LogSoftmax", "Mish", "RNN", "Selu"}
    | {"Sigmoid", "Sin", "Softplus", "Tanh"}
)
_SATURATING_ERROR = 1e-6
_ROUNDING = ("Quantize", "QLinear", "QGemm")
# These are exact on equal inputs, so a tie cannot explain an error in a layer of one such node.
_EXACT = frozenset(
    {"ArgMax", "ArgMin", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Hardmax", "Less"}
    | {"LessOrEqual", "Round", "Sign"}
)
_TABLE_SHARE = 1 / 256  # The error of a lookup table, as a share of the peak.
_ONE_STEP = 1.001
_FAINT_NOISE = 0.125  # In quantisation steps.
# A share of the signal. Weights are rounded to suit the calibration data, and do worse on others.
_CALIBRATED_SHARE = 0.02
_MARGIN = 1.6  # A factor on the largest move in any probe, which is well above the typical move.


@dataclass(frozen=True)
class LayerTolerance:
    policy: Policy
    step: float
    peak_share: float
    is_exact: bool
    rounds_once: bool

    @staticmethod
    def of(
        group: Group, policy: Policy, step: float, kinds: Collection[str], rounds_once: bool
    ) -> "LayerTolerance":
        """Build a layer's tolerance. `kinds` names the TOSA operators that compute the layer."""
        types = group.op_types
        rounds = any(word in op_type for op_type in types for word in _ROUNDING)
        floor = 0.0 if types.isdisjoint(_SATURATING) else _SATURATING_ERROR
        return LayerTolerance(
            replace(policy, floor=floor, is_quantized=rounds),
            _ONE_STEP * step,
            _TABLE_SHARE if "TABLE" in kinds else 0.0,
            len(group.steps) == 1 and types <= _EXACT and "RESCALE" not in kinds,
            rounds_once,
        )

    def excess(self, reference: Array, wanted: Array, got: Array) -> Array:
        """Return how far each element of `got` exceeds the tolerance.

        `wanted` is the reference, flattened and clipped to the quantised range.
        """
        error = distance(wanted, got)
        if not error.any():
            return error
        tolerance = self.policy.tolerance_for(reference)
        sizes = np.nan_to_num(np.abs(wanted.astype(np.float64)), posinf=0)
        allowed = tolerance.atol + (self.step / 2 if self.rounds_once else self.step)
        if self.peak_share and is_float(reference.dtype):
            allowed += max(self.peak_share * float(sizes.max()), self.step)
        return np.asarray(np.maximum(error - allowed - tolerance.rtol * sizes, 0))

    def weigh(
        self, reference: Array, excess: Array | None, spread: Array | None
    ) -> tuple[float, float]:
        """Return the energy of `excess`, and the energy that rounding can explain.

        `spread` is how far each element moved under perturbation.
        """
        excess = np.zeros(reference.size) if excess is None else excess
        spread = np.zeros(reference.size) if spread is None else spread
        stable = np.isfinite(spread)  # Elsewhere rounding decides whether the result is finite.
        moved = energy(np.maximum(spread[stable] - self.step, 0))
        if self.rounds_once:  # Noise below a step hardly shows in `spread`.
            moved += np.count_nonzero(reference) * (_FAINT_NOISE * self.step) ** 2
        margin = _MARGIN + 4 / math.sqrt(reference.size)  # Few elements are a poor sample.
        explained = margin**2 * moved
        if self.rounds_once and is_float(reference.dtype):
            signal = reference.astype(np.float64).ravel()
            explained += _CALIBRATED_SHARE**2 * energy(signal[np.isfinite(signal)])
        return energy(excess[stable]), explained
