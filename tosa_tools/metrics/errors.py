"""Measures the error of any tensor, element by element, even where it is not finite."""

import math
from dataclasses import dataclass, field

import numpy as np

from tosa_tools.metrics.snr import SignalToNoise
from tosa_tools.spec.types import Array


@dataclass
class TensorError:
    """Accumulates the error over the elements that are finite in both reference and candidate."""

    snr: SignalToNoise = field(default_factory=SignalToNoise)
    largest: float = 0.0
    mismatches: int = 0  # Elements whose NaN or infinity is not matched.

    @staticmethod
    def of(reference: Array, candidate: Array) -> "TensorError":
        wanted = reference.astype(np.float64).ravel()
        error = distance(wanted, candidate)
        mismatches = int(np.isinf(error).sum())
        if mismatches or not np.isfinite(wanted).all():
            finite = np.isfinite(error) & np.isfinite(wanted)
            wanted, error = wanted[finite], error[finite]
        if reference.dtype.kind in "iu" and reference.itemsize <= 2 and wanted.size > 1:
            wanted = wanted - wanted.mean()  # The zero point must not count as signal.
        return TensorError(SignalToNoise.of(wanted, error), float(error.max(initial=0)), mismatches)

    def add(self, other: "TensorError") -> None:
        self.snr.add(other.snr)
        self.largest = max(self.largest, other.largest)
        self.mismatches += other.mismatches

    @property
    def snr_db(self) -> float:
        return -math.inf if self.mismatches else self.snr.db


def distance(reference: Array, candidate: Array) -> Array:
    """Return the absolute difference, flattened.

    It is 0 where both are NaN or the same infinity, and infinite where only one is.
    """
    wanted, got = (x.astype(np.float64, copy=False).ravel() for x in (reference, candidate))
    error = np.abs(got - wanted)
    if (unknown := np.isnan(error)).any():
        error[unknown] = np.where(np.isnan(wanted[unknown]) == np.isnan(got[unknown]), 0, np.inf)
    return np.asarray(error)
