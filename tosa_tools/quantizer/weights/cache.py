"""Quantises each set of weights once, however many steps of a sequence use it."""

from collections.abc import Hashable, Mapping

import numpy as np

from tosa_tools.ir.graph import Operator
from tosa_tools.quantizer.analysis.filters import as_rows
from tosa_tools.quantizer.calibration.statistics import FilterKey
from tosa_tools.quantizer.errors import NoIntegerForm
from tosa_tools.quantizer.weights.recovery import Bias, exact_weights
from tosa_tools.quantizer.weights.rounding import Weights, rounded_weights
from tosa_tools.spec.types import Array


class WeightCache:
    def __init__(self, moments: Mapping[FilterKey, Array]) -> None:
        self._moments = moments
        self._done: dict[Hashable, list[Weights]] = {}

    def quantize(
        self, operator: Operator, bias: Bias, max_bias: float, exactly: bool
    ) -> list[Weights]:
        """Return int8 weights for a convolution: one set, or two whose results are to be added.

        The scales are large enough for the bias to stay within `max_bias` steps.
        """
        weights = operator.inputs[1]
        assert weights.data is not None
        rows = as_rows(operator, weights.data)
        if not np.isfinite(rows).all():
            raise NoIntegerForm("its weights are not finite")
        peaks, min_scales = np.abs(rows).max(1), np.abs(bias.values) / max_bias
        min_scales = np.where(min_scales > peaks / 256, min_scales, 0)  # The rest cannot matter.
        key = operator.kind, weights, min_scales.tobytes(), exactly and bias.values.tobytes()
        if key not in self._done:
            min_scales = np.maximum(min_scales, np.where(peaks, 0, (peaks.max() or 1) * 2.0**-16))
            moments = self._moments.get((operator.kind, weights))
            self._done[key] = (
                exact_weights(rows, min_scales, bias)
                if exactly
                else [rounded_weights(rows, min_scales, moments)]
            )
        return self._done[key]
