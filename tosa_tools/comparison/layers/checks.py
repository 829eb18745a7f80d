"""Checks one labelled value of the candidate on one sample, beside its perturbed runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.comparison.layers.perturbation.perturber import Perturbed
from tosa_tools.comparison.layers.perturbation.saturation import FARTHEST
from tosa_tools.comparison.layers.systematic import SystematicError
from tosa_tools.comparison.layers.tolerance import HALF_STEP, LayerTolerance
from tosa_tools.ir.quant_params import INT32_STEPS
from tosa_tools.metrics.errors import distance
from tosa_tools.runtime.labeled import LabeledValue
from tosa_tools.spec.types import Array, DType

# How many times larger than its largest deviation an error may be. Floats sum in any order.
_MARGIN, _FLOAT_MARGIN = 2.0, 6.0
# Of the signal. An element that saturation inside the layer moves so far is masked out.
_SATURATED_SHARE = 0.01
_WIDELY_SATURATED = 0.25  # With this share of the elements masked out, the rest is suspect too.


@dataclass(eq=False)
class ComparedValue:
    """Holds what stays the same from sample to sample for a labelled value of the candidate."""

    labeled: LabeledValue
    tolerance: LayerTolerance
    counterparts: Sequence[LabeledValue]  # The values of a TOSA reference that hold its tensor.
    reads_itself: bool  # It is made from another form of its tensor, or another output of its node.
    earlier: LabeledValue | None  # The same value, as the tensor that its nodes only pass on.
    systematic: SystematicError | None


class Check:
    """Holds a value's error, and the largest deviation that a perturbed run has given it so far."""

    def __init__(
        self, compared: ComparedValue, stored: Array, expected: Array, forced: Array
    ) -> None:
        self.compared, self.stored = compared, stored
        self._expected, self._forced = expected, forced
        self.masked_out = 0  # How many elements have an error that only saturation can cause.
        self._saturation = np.zeros(())  # How far saturation may have moved each element.
        self._excess, self._deviation = self._beyond_tolerance(), np.zeros(2)

    def _real(self) -> Array:
        got = self.compared.labeled.read(self.stored)
        for counterpart in self.compared.counterparts[:1]:
            got = counterpart.saturated(got)
        return got

    @property
    def expected(self) -> Array:
        """Return the reference's tensor, or the forced one if the value was made from that."""
        expected, forced = self._expected, self._forced
        if not self.compared.reads_itself or forced is expected:
            return expected
        got, saturated = self._real(), self.compared.labeled.saturated
        is_closer = distance(saturated(forced), got) < distance(saturated(expected), got)
        return np.where(is_closer, forced.ravel(), expected.ravel())

    def _beyond_tolerance(self) -> Array:
        labeled, expected = self.compared.labeled, self.expected
        excess = self.compared.tolerance.excess(expected, labeled.saturated(expected), self._real())
        if labeled.step:
            # No integer stands for what is far beyond its range, such as an attention mask's value,
            # or the NaN of a function whose input was rounded out of its domain.
            excess[~(np.abs(expected.ravel()) <= 2 * labeled.largest)] = 0
        if labeled.step and labeled.value.dtype is DType.INT32:  # A quotient saturates early.
            stored = np.abs(labeled.label.shuffle.apply(self.stored))
            excess[(stored == INT32_STEPS) & (np.abs(expected.ravel()) > np.abs(self._real()))] = 0
        return excess

    @property
    def is_within_tolerance(self) -> bool:
        margin = _FLOAT_MARGIN if self.compared.tolerance.perturbed is Perturbed.FLOATS else _MARGIN
        return bool((_rms_and_peak(self._excess) <= margin * self._deviation).all())

    def add_deviation(self, deviation: Array) -> None:
        is_stable = np.isfinite(deviation)  # Elsewhere, rounding decides what is finite.
        self._excess[~is_stable] = 0
        beyond = np.abs(np.where(is_stable, deviation, 0)) - HALF_STEP * self.compared.labeled.step
        self._deviation = np.maximum(self._deviation, _rms_and_peak(np.maximum(beyond, 0)))

    def add_saturation(self, deviation: Array) -> None:
        self._saturation = deviation
        if not self.is_within_tolerance:
            unexplained = int(np.count_nonzero(self._excess > self._deviation[1]))
            self._excess[self._saturated()] = 0
            self.add_deviation(deviation / FARTHEST)
            self.masked_out = unexplained if self.is_within_tolerance else 0

    def _saturated(self) -> Array:
        if not self._saturation.any():
            return np.zeros(self.stored.size, bool)
        signal = self._expected[np.isfinite(self._expected)].astype(np.float64)
        spread = float(signal.std()) if signal.size else 0.0
        least = max(self.compared.labeled.step * 2 * HALF_STEP, _SATURATED_SHARE * spread)
        return np.asarray(np.abs(self._saturation) > least)

    def add_to_systematic(self, deviation: Array) -> None:
        """Add the sample to the test for a gain or an offset, with a run that rounds otherwise."""
        labeled, systematic = self.compared.labeled, self.compared.systematic
        if systematic is None:
            return
        expected, got = self.expected.astype(np.float64).ravel(), self._real()
        if labeled.step:
            # The last rounding is no error, although it can be systematic on a faint signal.
            is_nearest = np.abs(got - expected) <= HALF_STEP * labeled.step
            error = np.where(is_nearest, 0, got - labeled.read(labeled.store(expected)))
        else:
            error = got - expected
        # What the reference clips, by a Relu or by its range, shows neither gain nor offset.
        used = np.isfinite(error + deviation) & (labeled.saturated(expected) == expected)
        if used.any():
            inner = expected[used]
            for end in (inner.min(), inner.max()):
                if np.count_nonzero(is_end := expected == end) > 1:
                    used &= ~is_end & (np.abs(got - end) > HALF_STEP * labeled.step)
        if labeled.step:
            used &= np.isin(
                labeled.label.shuffle.apply(self.stored), labeled.value.dtype.limits, invert=True
            )
        saturated = self._saturated()
        used &= ~saturated & (saturated.mean() < _WIDELY_SATURATED)
        systematic.add(
            *map(labeled.arranged, (expected, error, deviation + self._saturation, used))
        )


def _rms_and_peak(errors: Array) -> Array:
    return np.array([np.sqrt(errors @ errors / errors.size), errors.max()])
