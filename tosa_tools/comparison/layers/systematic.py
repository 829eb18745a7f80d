"""Tests whether a layer's error has a gain or an offset that all of its channels share.

Coarse weights make so much noise that weights a tenth too small add little to it. But noise has
another sign in each channel, and such a fault has the same sign in all. So the error is regressed
on the signal in each channel, and a t-test over the channels decides.
"""

import math

import numpy as np

from tosa_tools.spec.types import Array

_DEVIATIONS = 4.0  # Chance gives this once in about 16,000 tests.
_LEAST_GAIN = 0.025
_LEAST_OFFSET_STEPS, _LEAST_OFFSET_SHARE = 0.5, 0.01
_FEWEST_LEVELS, _LEVELS_SAMPLE = 8, 4096


class SystematicError:
    def __init__(self, channels: int, step: float) -> None:
        self._step = step
        # By channel, the sums of the products of each two of 1, signal, error and deviation.
        self._sums = np.zeros((4, 4, channels))

    def add(self, signal: Array, error: Array, deviation: Array, used: Array) -> None:
        """Add one sample, with the channels last. `deviation` is what other rounding made of it."""
        values = signal[used]
        spaced = values[:: values.size // _LEVELS_SAMPLE + 1]
        if np.unique(spaced).size < min(_FEWEST_LEVELS, self._sums.shape[-1]):
            return  # Equal values share one rounding error, which looks like an offset.
        channels = self._sums.shape[-1]
        terms = [
            np.where(used, x, 0).reshape(-1, channels) for x in (1.0, signal, error, deviation)
        ]
        for row, column in ((0, 0), (0, 1), (0, 2), (0, 3), (1, 1), (1, 2), (1, 3), (2, 2)):
            self._sums[row, column] += np.einsum("ic,ic->c", terms[row], terms[column])

    @property
    def gain(self) -> float | None:
        """Return the factor by which the layer is off, or None if noise explains it."""
        sums = self._sums[..., self._sums[0, 0] > 0]
        means = sums[0] / sums[0, 0]
        # A wrong weight leaves the bias as it is, so the gain may show only about the mean.
        centered = sums - sums[0, :, None] * means
        for each in (centered, sums):
            signal, products, deviated, noise = each[1, 1], each[1, 2], each[1, 3], each[2, 2]
            if signal.sum() <= 1e-9 * sums[1, 1].sum() + sums[0, 0].sum() * (self._step / 2) ** 2:
                continue  # Within one step, any rounding looks like a gain.
            if abs(products.sum()) <= _LEAST_GAIN * signal.sum():
                continue  # A gain of the faint channels alone comes from their rounding.
            # A few loud channels must not decide alone.
            weights = 1 / (signal + np.median(signal[signal > 0]))
            slope, doubt = _slope(products * weights, signal * weights)
            energy = (signal * weights).sum()
            # The best rounding shrinks a signal by the share that its noise has in the energy.
            shrinkage = ((noise * weights).sum() / energy - slope**2) * (slope < 0)
            rounding = 2 * abs((deviated * weights).sum()) / energy
            if abs(slope) > max(_LEAST_GAIN, shrinkage) + doubt + rounding:
                return 1 + slope
        return None

    @property
    def offset(self) -> float | None:
        """Return the amount by which the layer is off, or None if noise explains it."""
        counts, signals, errors, deviations = self._sums[0]
        if not (count := counts.sum()):
            return None
        slope, doubt = _slope(errors, counts)
        power, mean = self._sums[1, 1].sum() / count, signals.sum() / count
        signal = max(math.sqrt(max(power - mean**2, 0)), abs(mean) * _LEAST_OFFSET_SHARE)
        noise = math.sqrt(self._sums[2, 2].sum() / count)
        least = max(_LEAST_OFFSET_STEPS * self._step, _LEAST_OFFSET_SHARE * signal)
        # A Relu or a maximum turns noise into an offset.
        rectified = math.sqrt(max(noise**2 - slope**2, 0)) * (slope > 0) / 2
        rounding = 2 * abs(deviations.sum()) / count
        return slope if abs(slope) > least + rectified + doubt + rounding else None


def _slope(products: Array, energies: Array) -> tuple[float, float]:
    """Fit one slope to all channels, and return it with the most that chance can make of it."""
    total = energies.sum()
    slope = float(products.sum() / total)
    if (freedom := total**2 / np.square(energies).sum() - 1) < 1:
        return slope, math.inf
    variance = np.square(products - slope * energies).sum() / total**2 * (1 + 1 / freedom)
    # This approximates the quantile of Student's t.
    return slope, math.sqrt(variance * freedom * math.expm1(_DEVIATIONS**2 / freedom))
