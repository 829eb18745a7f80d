"""How far each element of a layer may be off when the layer is given the right inputs."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.comparison.layers.figures import distance, energy
from tosa_tools.comparison.layers.groups import Group
from tosa_tools.comparison.tolerance import Policy
from tosa_tools.spec.types import Array, is_float

# Kernels for these are off by an absolute amount, however small the result is.
_SATURATING = frozenset(
    {"Celu", "Cos", "Elu", "Erf", "GRU", "Gelu", "LSTM", "LogSoftmax", "Mish", "RNN", "Selu"}
    | {"Sigmoid", "Sin", "Softplus", "Tanh"}
)
_SATURATING_ERROR = 1e-6
_ROUNDING = ("Quantize", "QLinear", "QGemm")
# On equal inputs these are exact, so a tie is no excuse for one that stands alone.
_EXACT = frozenset(
    {"ArgMax", "ArgMin", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Hardmax", "Less"}
    | {"LessOrEqual", "Round", "Sign"}
)
_TABLE_SHARE = 1 / 256  # Of the peak: how well a table follows its function.
_ONE_STEP = 1.001


@dataclass(frozen=True)
class Allowance:
    policy: Policy
    step: float
    peak_share: float
    is_exact: bool

    @staticmethod
    def of(group: Group, policy: Policy, step: float, kinds: Collection[str]) -> "Allowance":
        """`kinds` are those of the TOSA operators that compute the layer."""
        types = group.op_types
        rounds = any(word in op_type for op_type in types for word in _ROUNDING)
        floor = 0.0 if types.isdisjoint(_SATURATING) else _SATURATING_ERROR
        return Allowance(
            replace(policy, floor=floor, is_quantised=rounds),
            _ONE_STEP * step,
            _TABLE_SHARE if "TABLE" in kinds else 0.0,
            len(group.steps) == 1 and types <= _EXACT and "RESCALE" not in kinds,
        )

    def excess(self, reference: Array, wanted: Array, got: Array) -> Array:
        """How far each element is beyond it. `wanted` is the reference, flat and saturated."""
        error = distance(wanted, got)
        if not error.any():
            return error
        tolerance = self.policy.tolerance_for(reference)
        sizes = np.nan_to_num(np.abs(wanted.astype(np.float64)), posinf=0)
        allowed = tolerance.atol + self.step
        if self.peak_share and is_float(reference.dtype):
            allowed += self.peak_share * float(sizes.max())
        return np.asarray(np.maximum(error - allowed - tolerance.rtol * sizes, 0))


def weigh(excess: Array, spread: Array) -> tuple[float, float]:
    """The energy of an excess, and how much is explained by a layer that moves by `spread`."""
    stable = np.isfinite(spread)  # Elsewhere rounding decides even whether there is a number.
    margin = 2 + 4 / math.sqrt(excess.size)  # A few elements are a poor sample of the noise.
    return energy(excess[stable]), margin**2 * energy(spread[stable])
