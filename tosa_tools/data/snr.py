"""Measures the signal-to-noise ratio of a tensor against its reference."""

import math
from dataclasses import dataclass, field

import numpy as np

from tosa_tools.spec.types import Array

_FEWEST_WITH_SPREAD = 16
_CONSTANT = 1e-6  # A deviation below this share of the mean is only the rounding of fp32.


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


@dataclass
class _Part:
    """Sums the energies of some of an output's elements, about their mean."""

    count: int = 0
    mean: float = 0.0
    centered: SignalToNoise = field(default_factory=SignalToNoise)

    def add(self, signal: Array, error: Array) -> None:
        if not signal.size:
            return
        mean, count = float(signal.mean()), self.count + signal.size
        self.centered.add(SignalToNoise.of(signal - mean, error))
        # The two means differ, and that is spread too.
        self.centered.signal += (mean - self.mean) ** 2 * self.count * signal.size / count
        self.mean += (mean - self.mean) * signal.size / count
        self.count = count

    @property
    def energies(self) -> SignalToNoise:
        offset, spread = self.count * self.mean**2, self.centered.signal
        if self.count >= _FEWEST_WITH_SPREAD and spread > offset * _CONSTANT**2:
            return self.centered
        return SignalToNoise(spread + offset, self.centered.noise)


class OutputSnr:
    """Measures one output over many samples, about its mean, since an offset is no signal.

    `parts` numbers each element of an output that joins tensors which were computed differently.
    Each part then has its own ratio, and the worst counts. The mean stays in where there is no
    spread to speak of: for a handful of values, and for a constant.
    """

    def __init__(self, parts: Array | None = None) -> None:
        self._numbers = parts
        numbers = () if parts is None else np.unique(parts)
        self._indices: list[Array | slice] = [np.flatnonzero(parts == n) for n in numbers]
        self._indices = self._indices or [slice(None)]
        self._parts = [_Part() for _ in self._indices]

    def add(self, reference: Array, candidate: Array) -> None:
        """Add one sample. Elements that are not finite in both are left out."""
        wanted, got = (x.astype(np.float64).ravel() for x in (reference, candidate))
        for part, indices in zip(self._parts, self._indices, strict=True):
            signal, result = wanted[indices], got[indices]
            if not (finite := np.isfinite(signal) & np.isfinite(result)).all():
                signal, result = signal[finite], result[finite]
            part.add(signal, result - signal)

    @property
    def db(self) -> float:
        return min(part.energies.db for part in self._parts)

    @property
    def deviation(self) -> Array | float:
        """Return the signal's root mean square. With parts, each element has that of its part."""
        sizes = [math.sqrt(part.energies.signal / (part.count or 1)) for part in self._parts]
        if self._numbers is None:
            return sizes[0]
        return np.asarray(np.take(sizes, np.searchsorted(np.unique(self._numbers), self._numbers)))
