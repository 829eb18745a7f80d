"""Quantises each set of weights once, for all steps of a sequence and all trials of a search."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tosa_tools.ir.graph import Operator
from tosa_tools.quantizer.analysis.filters import as_rows
from tosa_tools.quantizer.calibration.statistics import Moments
from tosa_tools.quantizer.errors import NoIntegerForm
from tosa_tools.quantizer.weights.gptq import Feedback
from tosa_tools.quantizer.weights.recovery import Bias, exact_weights
from tosa_tools.quantizer.weights.rounding import (
    Weights,
    bias_correction,
    lost_weights,
    rounded_weights,
    two_sets,
)
from tosa_tools.spec.types import Array, DType


@dataclass(frozen=True)
class Filter:
    """Holds a convolution's int8 weights: one set, or two whose results are to be added."""

    source: Array  # Kept alive, since the cache knows it by its identity.
    sets: list[Weights]
    correction: Array | float = 0.0  # To be added to the bias.


class WeightCache:
    def __init__(self) -> None:
        self._feedback: dict[tuple[Moments, bool], Feedback] = {}
        self._done: dict[Hashable, Filter] = {}

    def exact(self, operator: Operator, bias: Bias, max_bias: float) -> Filter:
        """Keep a quantised model's weights as they are. The bias stays within `max_bias` steps."""
        source, rows, min_scales = _rows(operator, bias.values, max_bias)
        key = operator.kind, id(source), min_scales.tobytes(), bias.values.tobytes()
        if key not in self._done:
            sets = exact_weights(rows, min_scales, bias) or two_sets(rows, min_scales)
            self._done[key] = Filter(source, sets)
        return self._done[key]

    def rounded(
        self,
        operator: Operator,
        bias: Array,
        max_bias: float,
        levels: Array,
        moments: Moments | None,
        corrects_bias: bool = True,
    ) -> Filter:
        """Round to so many steps, so that the result is close on inputs with these moments."""
        source, rows, min_scales = _rows(operator, bias, max_bias)
        key = operator.kind, id(source), min_scales.tobytes(), levels.tobytes(), corrects_bias
        if key not in self._done:
            fewest, most = levels.min(), DType.INT8.limits[1]
            sets = exact_weights(rows, min_scales) if fewest >= most else None
            if sets is None or (len(sets) > 1 and fewest == most):
                feedback = self._feedback_for(moments, corrects_bias)
                sets = (
                    two_sets(rows, min_scales, feedback)
                    if fewest > most
                    else [rounded_weights(rows, min_scales, feedback, levels)]
                )
            correction: Array | float = 0.0
            if moments and corrects_bias:
                correction = bias_correction(lost_weights(rows, sets), moments.mean)
            self._done[key] = Filter(source, sets, correction)
        return self._done[key]

    def _feedback_for(self, moments: Moments | None, corrects_bias: bool) -> Feedback | None:
        if moments is None or moments.second is None:
            return None
        if (key := (moments, corrects_bias)) not in self._feedback:
            self._feedback[key] = Feedback.of(moments.mean, moments.second, corrects_bias)
        return self._feedback[key]


def _rows(operator: Operator, bias: Array, max_bias: float) -> tuple[Array, Array, Array]:
    """Return the weights, the same as rows, and the least scale that each row may have."""
    source = operator.inputs[1].data
    assert source is not None
    rows = as_rows(operator, source)
    peaks = np.maximum(rows.max(1), -rows.min(1))
    if not np.isfinite(peaks).all():
        raise NoIntegerForm("its weights are not finite")
    min_scales = np.abs(bias) / max_bias
    min_scales = np.where(min_scales > peaks / 256, min_scales, 0)  # The rest cannot matter.
    return source, rows, np.maximum(min_scales, np.where(peaks, 0, (peaks.max() or 1) * 2.0**-16))
