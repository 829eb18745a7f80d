"""Gives each row of a filter a step that suits how much the outputs depend on it.

Vela stores weights with an entropy code, so a row costs as many bits as it has. The least noise for
a total size comes where every row adds the same noise.
"""

from collections.abc import Collection

import numpy as np

from tosa_tools.ir.graph import Operator, Value
from tosa_tools.quantizer.analysis.filters import as_rows
from tosa_tools.spec.types import Array

# Of the mean. Other data may wake a row that the samples left quiet.
_LEAST_GAIN = 0.5


class RowImportance:
    """Sums, for each fold, how much a unit of noise in each row's weights reaches the outputs."""

    def __init__(self) -> None:
        self._gains: dict[Value, dict[int, Array]] = {}
        self._peaks: dict[Value, Array] = {}

    def add(self, operator: Operator, x: Array, gradient: Array, fold: int) -> None:
        weights, rows = operator.inputs[1], gradient.shape[-1]
        if weights not in self._peaks:
            self._peaks[weights] = (
                np.abs(as_rows(operator, operator.setting(1))).max(1).astype(float)
            )
        groups = x.shape[-1] if operator.kind == "DEPTHWISE_CONV2D" else 1
        energy, gains = (
            np.einsum("ij,ij->j", each, each, dtype=float)
            for each in (x.reshape(-1, groups), gradient.reshape(-1, rows))
        )
        gains = np.nan_to_num(gains * np.repeat(energy, rows // groups), posinf=0)
        sums = self._gains.setdefault(weights, {})
        sums[fold] = sums.get(fold, 0) + gains

    def _steps(self, weights: Value, left_out: Collection[int]) -> Array:
        peaks = self._peaks[weights]
        gains = (
            sum(x for fold, x in self._gains[weights].items() if fold not in left_out) + 0 * peaks
        )
        noise = (gains + _LEAST_GAIN * gains.mean()) * np.square(peaks)
        if not (is_used := noise > 0).any():
            return np.ones_like(peaks)
        typical = np.exp(np.log(noise[is_used]).mean())
        return np.asarray(np.sqrt(typical / np.where(is_used, noise, typical)))

    def steps(self, left_out: Collection[int] = ()) -> dict[Value, Array]:
        """Return a factor for each row's step. Their geometric mean is 1."""
        return {weights: self._steps(weights, left_out) for weights in self._gains}

    def share_left(self, weights: Value) -> float:
        """Return the share of a filter's noise that those steps leave, on held-out samples."""
        folds = self._gains.get(weights, {})
        noises = {fold: gains * np.square(self._peaks[weights]) for fold, gains in folds.items()}
        left = sum(x @ np.square(self._steps(weights, [fold])) for fold, x in noises.items())
        return float(left / sum(map(np.sum, noises.values()))) if left else 1.0
