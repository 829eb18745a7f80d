"""Judges one labelled value of the candidate on one sample, against what probes of it explain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.comparison.layers.labeled import LabeledValue
from tosa_tools.comparison.layers.metrics import distance
from tosa_tools.comparison.layers.noise.perturbation import Perturbed
from tosa_tools.comparison.layers.systematic import SystematicError
from tosa_tools.comparison.layers.tolerance import HALF_STEP, LayerTolerance
from tosa_tools.spec.types import Array

# How many times larger than in any probe the error may be: in all, at one element, in one channel.
_MARGINS, _FLOAT_MARGINS = (1.5, 3.0, 3.0), (3.0, 6.0, 30.0)
_FEW_ELEMENTS = 2.0  # Few elements are a poor sample, so the margins grow by this over their root.
# Saturation that moves a result by more than this share of the signal leaves nothing to judge.
_SATURATED_SHARE, _SATURATION_MARGIN = 0.01, 4.0
_OUTLYING_SHARE = 0.1  # The same for the test of gain and offset, which averages small moves out.
_WIDELY_SATURATED = 0.25  # With this share of the elements affected, the rest is suspect too.


@dataclass(eq=False)
class Subject:
    """Holds what stays the same from sample to sample for a labelled value of the candidate."""

    labeled: LabeledValue
    tolerance: LayerTolerance
    counterparts: Sequence[LabeledValue]  # The values of a TOSA reference that hold its tensor.
    reads_itself: bool  # It is made from another form of its tensor, or another output of its node.
    earlier: LabeledValue | None  # The same value, as the tensor that its nodes only pass on.
    systematic: SystematicError | None


class Check:
    """Holds a subject's result, and the largest moves that probes have given it so far."""

    def __init__(self, subject: Subject, stored: Array, expected: Array, forced: Array) -> None:
        self.subject, self.stored, self._forced = subject, stored, forced
        self._expected = expected
        self.excused = 0  # How many elements have an error that only saturation can explain.
        self._excused: Array | None = None  # The elements that cannot be judged.
        self._saturation: Array | None = None  # How far saturation may have moved each element.
        self._allowance: Array | float = 0.0
        self._moves = np.zeros(2 + self._channels)
        self._sizes = self._sizes_of(self._excess())

    @property
    def _channels(self) -> int:
        return (self.subject.labeled.value.shape or (1,))[-1]

    def _real(self) -> Array:
        got = self.subject.labeled.read(self.stored)
        for counterpart in self.subject.counterparts[:1]:
            got = counterpart.saturated(got)
        return got

    @property
    def expected(self) -> Array:
        """Return the reference's tensor, or the forced one if the value was made from that."""
        expected, forced = self._expected, self._forced
        if not self.subject.reads_itself or forced is expected:
            return expected
        got, saturated = self._real(), self.subject.labeled.saturated
        is_closer = distance(saturated(forced), got) < distance(saturated(expected), got)
        return np.where(is_closer, forced.ravel(), expected.ravel())

    def _excess(self) -> Array:
        labeled, expected = self.subject.labeled, self.expected
        excess: Array = self.subject.tolerance.excess(
            expected, labeled.saturated(expected), self._real()
        )
        if labeled.step:  # Rounding an input can put it outside a function's domain.
            excess[~np.isfinite(expected.ravel())] = 0
        if self._excused is not None:
            excess[self._excused] = 0
        return np.asarray(np.maximum(excess - self._allowance, 0))

    def _sizes_of(self, errors: Array) -> Array:
        """Return the root mean square and the peak of some errors, and the former by channel."""
        if not errors.any():
            return np.zeros(2 + self._channels)
        rows = self.subject.labeled.arranged(errors).reshape(-1, self._channels)
        by_channel = np.einsum("ic,ic->c", rows, rows) / len(rows)
        return np.asarray(np.sqrt(np.append([by_channel.mean(), errors.max() ** 2], by_channel)))

    @property
    def is_explained(self) -> bool:
        if not self._sizes.any():
            return True
        is_float = self.subject.tolerance.probed is Perturbed.FLOATS
        whole, peak, channel = _FLOAT_MARGINS if is_float else _MARGINS
        few, moves = _FEW_ELEMENTS / np.sqrt(self.stored.size), self._moves
        # A jump that one probe showed in some channel may really happen in any other.
        jump = whole * moves[1] * np.sqrt(self._channels / self.stored.size)
        by_channel = (channel + few) * np.maximum(moves[2:], moves[0])
        return bool(
            self._sizes[0] <= (whole + few) * moves[0]
            and self._sizes[1] <= (peak + few) * moves[1]
            and (self._sizes[2:] <= np.maximum(by_channel, jump)).all()
        )

    def add_probe(self, move: Array) -> None:
        """Take note of how far a probe moved each element."""
        if not (stable := np.isfinite(move)).all():  # Rounding decides whether they are finite.
            self._excuse(~stable)
            move = np.where(stable, move, 0)
        self._moves = np.maximum(self._moves, self._sizes_of(np.abs(move)))

    def add_saturation(self, move: Array) -> None:
        """Take note of how far saturation inside the layer may have moved each element."""
        self._saturation = move if move.any() else None

    def allow_for_saturation(self) -> None:
        if self._saturation is not None:
            saturated = self._saturated(_SATURATED_SHARE)
            self.excused = int(np.count_nonzero(self._excess()[saturated] > self._moves[1]))
            self._allowance = _SATURATION_MARGIN * np.abs(np.nan_to_num(self._saturation))
            self._excuse(saturated)
            # The probe moves the other way, so through a Relu it may show at other elements.
            self.add_probe(self._saturation)

    def _saturated(self, share: float) -> Array:
        """Mark the elements that saturation inside the layer moves by this share of the signal."""
        if self._saturation is None:
            return np.zeros(self.stored.size, bool)
        signal = self._expected[np.isfinite(self._expected)].astype(np.float64)
        spread = float(signal.std()) if signal.size else 0.0
        least = max(self.subject.labeled.step * 2 * HALF_STEP, share * spread)
        return np.asarray(np.abs(self._saturation) > least)

    def _excuse(self, elements: Array) -> None:
        self._excused = elements if self._excused is None else self._excused | elements
        self._sizes = self._sizes_of(self._excess())

    def add_to_systematic(self, move: Array) -> None:
        """Pass the sample on to the test for a gain or an offset, with a probe of its rounding."""
        labeled, systematic = self.subject.labeled, self.subject.systematic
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
        used = np.isfinite(error + move) & (labeled.saturated(expected) == expected)
        if used.any():
            inner = expected[used]
            for end in (inner.min(), inner.max()):
                if np.count_nonzero(is_end := expected == end) > 1:
                    used &= ~is_end & (np.abs(got - end) > HALF_STEP * labeled.step)
        if labeled.step:
            used &= np.isin(
                labeled.label.shuffle.apply(self.stored), labeled.value.dtype.limits, invert=True
            )
        move = move if self._saturation is None else move + self._saturation
        saturated = self._saturated(_OUTLYING_SHARE)
        used &= ~saturated & (saturated.mean() < _WIDELY_SATURATED)
        systematic.add(*map(labeled.arranged, (expected, error, move, used)))
