"""Measures the signal-to-noise ratio of a tensor against its reference."""

import math
from dataclasses import dataclass

import numpy as np

from tosa_tools.spec.types import Array


@dataclass
class SignalToNoise:
    """Sums the energy of a signal, and that of its error, over any number of samples."""

    signal: float = 0.0
    noise: float = 0.0

    @staticmethod
    def of(signal: Array, error: Array) -> "SignalToNoise":
        return SignalToNoise(float(np.square(signal).sum()), float(np.square(error).sum()))

    def add(self, other: "SignalToNoise") -> None:
        self.signal += other.signal
        self.noise += other.noise

    @property
    def db(self) -> float:
        """Return the ratio in decibels. It is infinite without noise, even for a silent signal."""
        if not self.noise:
            return math.inf
        ratio = self.signal / self.noise
        return 10 * math.log10(ratio) if ratio else -math.inf
