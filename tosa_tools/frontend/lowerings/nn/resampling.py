"""Computes where Resize samples along one axis and with what weights.

It also finds the parameters, if any, with which TOSA's RESIZE samples the same positions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Malformed
from tosa_tools.spec.operators.tensor import RESIZE_MAX_NUMERATOR, RESIZE_MAX_SIZE
from tosa_tools.spec.profiles import LEVEL_8K
from tosa_tools.spec.types import Array

_MAX_REDUCTION = 16
# ONNX's scales are fp32, so its positions are known only to a few last places of that.
_POSITION_ERROR = 2.0**-22
# onnxruntime treats a position this close to a half as a tie.
_TIE = 1e-6


@dataclass(frozen=True)
class Axis:
    """Describes how one axis is resized. `start` and `end` are its region of interest."""

    size: int
    count: int  # The size of the output.
    scale: float
    transformation: str
    start: float = 0.0
    end: float = 1.0

    def positions(self, real: Any = np.float64) -> Array:
        """Return the input coordinate of each output element.

        With `real=np.float32`, each step rounds as in onnxruntime.
        """
        t.check_folded((self.count,))
        x, scale, last = np.arange(self.count, dtype=real), real(self.scale), real(self.size - 1)
        start, end, single = real(self.start), real(self.end), self.count == 1
        match self.transformation:
            case "asymmetric":
                places = x / scale
            case "half_pixel":
                places = (x + 0.5) / scale - 0.5
            case "pytorch_half_pixel":
                places = x if single else (x + 0.5) / scale - 0.5
            case "tf_half_pixel_for_nn":
                places = (x + 0.5) / scale
            case "half_pixel_symmetric":
                offset = real(self.size / 2) * (1 - real(self.count) / (scale * real(self.size)))
                places = offset + (x.astype(np.float64) + 0.5) / scale - 0.5
            case "align_corners":
                places = x if single else x * last / real(self.count - 1)
            case "tf_crop_and_resize" if single:
                places = x + (start + end) / 2 * last
            case "tf_crop_and_resize":
                places = start * last + x * (end - start) * last / real(self.count - 1)
            case other:
                raise Malformed(f"coordinate_transformation_mode cannot be '{other}'")
        return np.asarray(places, real)

    def outside(self) -> Array:
        """Return the mask of the output elements whose coordinate lies outside the input."""
        places = self.positions(np.float32)
        return (places < 0) | (places > self.size - 1)

    def nearest(self, rounding: str) -> Array:
        """Return the input index that each output element reads in nearest mode."""
        places = self.positions(np.float32).astype(np.float64)
        if rounding == "legacy":
            rounding = "ceil" if self.scale < 1 else "floor"
        choices = {
            "floor": np.floor(places),
            "ceil": np.ceil(places),
            "round_prefer_floor": np.ceil(places - 0.5 - _TIE),
            "round_prefer_ceil": np.floor(places + 0.5 + _TIE),
        }
        if rounding not in choices:
            raise Malformed(f"nearest_mode cannot be '{rounding}'")
        return np.asarray(choices[rounding].clip(0, self.size - 1), np.int32)

    def taps(
        self, cubic: float | None, antialias: bool, exclude_outside: bool
    ) -> tuple[Array, Array]:
        """Return the input indices and the weights of the interpolation, each as [count, taps].

        `cubic` is the cubic coefficient, or None for linear interpolation.
        """
        squeeze = min(self.scale, 1) if antialias else 1
        radius = int(np.ceil((1 if cubic is None else 2) / squeeze))
        t.check_folded((self.count, 2 * radius))
        places = self.positions()[:, None]
        indices = np.floor(places).astype(np.int64) + np.arange(1 - radius, radius + 1)
        distance = np.abs(indices - places) * squeeze
        weights = np.maximum(1 - distance, 0) if cubic is None else _keys(distance, cubic)
        if exclude_outside:
            weights *= (indices >= 0) & (indices < self.size)
        totals = weights.sum(1, keepdims=True)
        weights /= np.where(totals, totals, 1)
        # A tap of weight 0 reads an element that is used anyway, so an infinity cannot spread.
        strongest = np.take_along_axis(indices, weights.argmax(1)[:, None], 1)
        indices, used = np.where(weights, indices, strongest), weights.any(0)
        used[radius - 1] |= not used.any()
        return indices[:, used].clip(0, self.size - 1), weights[:, used]


def _keys(distance: Array, a: float) -> Array:
    """Evaluate Keys' cubic convolution kernel."""
    near = (distance - 1) * (((a + 2) * distance - 1) * distance - 1)
    far = a * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


@dataclass(frozen=True)
class ResizeParams:
    """Holds the parameters of TOSA's RESIZE along one axis.

    Output `i` reads the input at `(i * step + offset) / unit`, so `unit` is the scale's numerator
    and `step` its denominator.
    """

    unit: int = 1
    step: int = 1
    offset: int = 0

    def positions(self, axis: Axis) -> Array:
        places = (np.arange(axis.count) * self.step + self.offset) / self.unit
        return np.asarray(places.clip(0, axis.size - 1))

    def border(self, axis: Axis) -> int:
        return (axis.count - 1) * self.step + self.offset - (axis.size - 1) * self.unit

    def is_allowed(self, axis: Axis) -> bool:
        most = _MAX_REDUCTION * self.unit
        return (
            max(axis.size, axis.count) <= RESIZE_MAX_SIZE
            and self.unit <= min(RESIZE_MAX_NUMERATOR, LEVEL_8K.scale * self.step)
            and 0 < self.step < most
            and -self.unit <= self.offset < most
            and -most <= self.border(axis) < self.unit
        )


def _ratios(axis: Axis) -> Iterator[tuple[int, int]]:
    """Yield the (unit, step) pairs to try. The doubled pair comes first: half pixels need it."""
    places = axis.positions()
    slope = (places[-1] - places[0]) / (axis.count - 1) if axis.count > 1 else 1
    ratio = Fraction(slope or axis.size / axis.count).limit_denominator(RESIZE_MAX_NUMERATOR)
    for multiple in (2, 1, 4):
        yield ratio.denominator * multiple, ratio.numerator * multiple


def linear_params(axis: Axis) -> ResizeParams | None:
    """Return RESIZE parameters that interpolate at the same positions as ONNX, or None."""
    places = axis.positions()
    wanted = places.clip(0, axis.size - 1)
    for unit, step in _ratios(axis):
        params = ResizeParams(unit, step, round(places[0] * unit))
        close = np.abs(params.positions(axis) - wanted) <= _POSITION_ERROR * (wanted + 1)
        if params.is_allowed(axis) and close.all():
            return params
    return None


def nearest_params(axis: Axis, indices: Array) -> ResizeParams | None:
    """Return RESIZE parameters that pick exactly these input indices, or None."""
    for unit, step in _ratios(axis):
        # Offsets from `least` to `least + unit - 1` pick each index. The two ends are clamped.
        least = indices.astype(np.int64) * unit - unit // 2 - np.arange(axis.count) * step
        low = least[indices > 0].max(initial=-unit)
        high = least[indices < axis.size - 1].min(initial=_MAX_REDUCTION * unit) + unit - 1
        # Prefer the offset that centres the pixels, which devices support best.
        params = ResizeParams(unit, step, int(min(max((step - unit) // 2, low), high)))
        if params.is_allowed(axis) and (np.floor(params.positions(axis) + 0.5) == indices).all():
            return params
    return None
