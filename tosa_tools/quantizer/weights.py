"""Turns a filter's float weights into int8, with one scale for each output channel."""

from dataclasses import dataclass

import numpy as np

from tosa_tools.spec.types import Array

_PROBES = 24  # Weights of each channel that a candidate grid is first tried on.
_OFF_GRID = 2e-3  # In steps; fp32 leaves about 3e-5.


@dataclass(frozen=True)
class Weights:
    """rows = (codes - zero_point) * scales, where each row is an output channel."""

    codes: Array
    scales: Array
    zero_point: int = 0
    is_rounded: bool = False

    @property
    def steps(self) -> Array:
        return self.codes.astype(np.int32) - self.zero_point


def _on_grid(relative: Array, levels: Array) -> Array:
    steps = relative * levels[:, None]
    return np.asarray((np.abs(steps - np.rint(steps)) < _OFF_GRID).all(1))


def _levels(relative: Array) -> Array | None:
    """For rows whose peak is 1, the fewest steps that the peak can be.

    A quantised model's weights reach us as floats, perhaps scaled or moved by a pass. Finding
    their grid again from the values alone works whatever was done to them.
    """
    found = np.zeros(len(relative))
    probes = np.sort(relative, 1)[:, :: max(1, relative.shape[1] // _PROBES)]
    for level in range(1, 256):
        rows = np.flatnonzero(found == 0)
        rows = rows[_on_grid(probes[rows], np.array([level]))]
        found[rows[_on_grid(relative[rows], np.array([level]))]] = level
        if found.all():
            return found
    return None


def _finest_levels(relative: Array, levels: Array) -> Array:
    """Multiples of the levels that still fit 8 bits together. Finer steps round the bias less."""
    lows, highs = (np.rint(end * levels) for end in (-relative.min(1), relative.max(1)))
    above = max(highs.max(), min(127, 255 - lows.max()))
    below = max(lows.max(), min(127, 255 - above))
    with np.errstate(divide="ignore", invalid="ignore"):
        room = np.fmin(below / np.abs(lows.clip(0)), above / np.abs(highs.clip(0)))
    return np.asarray(levels * np.floor(np.nan_to_num(room, nan=1, posinf=1)).clip(1))


def exact_weights(rows: Array, finest: Array) -> list[Weights]:
    """One set that holds the weights exactly, or else two whose sum has 15 bits of them.

    No scale is below `finest`, so that the bias fits.
    """
    peaks = np.abs(rows).max(1).astype(np.float64)
    relative = rows / np.where(peaks, peaks, 1)[:, None]
    if (levels := _levels(relative)) is not None:
        scales = np.maximum(peaks / _finest_levels(relative, levels), finest)
        steps = np.rint(rows / scales[:, None])
        low, high = int(steps.min()), int(steps.max())
        if high - low <= 255:
            point = max(-128 - low, 0) + min(127 - high, 0)
            return [Weights((steps + point).astype(np.int8), scales, point)]
        first = steps.clip(-127, 127)  # Zero points that differ by channel span up to 511 steps.
        second = steps - first
        point = -1 if second.max() > 127 else 0
        if second.min() + point >= -128:
            rest = Weights((second + point).astype(np.int8), scales, point)
            return [Weights(first.astype(np.int8), scales), rest]
    coarse = rounded_weights(rows, finest)
    rest_of = rows - coarse.steps * coarse.scales[:, None]
    return [coarse, rounded_weights(rest_of, coarse.scales / 254)]


def rounded_weights(rows: Array, finest: Array, moments: Array | None = None) -> Weights:
    """`moments` is the sum of x xT over the inputs of each group of rows, where measured."""
    scales = np.maximum(np.abs(rows).max(1).astype(np.float64) / 127, finest)
    steps = rows / scales[:, None]
    codes = np.rint(steps) if moments is None else _round_with_feedback(steps, moments)
    return Weights(codes.astype(np.int8), scales, is_rounded=True)


def _round_with_feedback(steps: Array, moments: Array, block: int = 64) -> Array:
    """Round one column at a time, and let later columns make up for each error.

    Inputs are correlated, so much of one weight's error can be cancelled through its neighbours.
    This is the method of GPTQ (Frantar et al., 2022). The damping keeps it from trusting
    directions that the calibration data hardly visited.
    """
    groups, length, _ = moments.shape
    energy = np.diagonal(moments, axis1=1, axis2=2)
    damping = 0.02 * energy + 0.005 * energy.mean(1, keepdims=True) + 1e-30
    order = np.argsort(-energy.mean(0), kind="stable")
    damped = (moments + damping[:, None] * np.eye(length))[:, order][:, :, order]
    factor = np.linalg.cholesky(np.linalg.inv(damped / damping.mean(1)[:, None, None]))
    feedback = factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]
    columns = np.ascontiguousarray(steps.reshape(groups, -1, length).mT[:, order])
    for start in range(0, length, block):
        stop = min(start + block, length)
        errors = np.empty_like(columns[:, start:stop])
        for at in range(start, stop):
            wanted = (
                columns[:, at] - (feedback[:, at, None, start:at] @ errors[:, : at - start])[:, 0]
            )
            columns[:, at] = np.rint(wanted).clip(-127, 127)
            errors[:, at - start] = wanted - columns[:, at]
        columns[:, stop:] -= feedback[:, stop:, start:stop] @ errors
    return np.asarray(columns[:, np.argsort(order)].mT.reshape(steps.shape))
