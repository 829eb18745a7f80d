"""Lowers Resize and Upsample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.nn.resampling import (
    Axis,
    ResizeParams,
    linear_params,
    nearest_params,
)
from tosa_tools.frontend.lowerings.nn.windows import channels_first, channels_last
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.builder import shape_constant
from tosa_tools.spec.operators.tensor import RESIZE_MAX_SIZE
from tosa_tools.spec.types import DType

_NOTE = (
    "Scales, sizes and roi must be constants. Linear interpolation of 8-bit integers truncates, "
    "and may differ from onnxruntime's by 1."
)
# Stops truncation from losing 1 when fp32 falls just short of a whole number.
_NUDGE = 1 + 2.0**-21


@dataclass(frozen=True)
class _Method:
    mode: str
    rounding: str = "legacy"
    cubic: float | None = None
    antialias: bool = False
    exclude_outside: bool = False

    def params(self, axis: Axis) -> ResizeParams | None:
        if self.mode == "nearest":
            return nearest_params(axis, axis.nearest(self.rounding))
        plain = self.cubic is None and not (self.antialias and axis.scale < 1)
        return linear_params(axis) if plain else None

    def resample(self, x: Tensor, at: int, axis: Axis) -> Tensor:
        """Resize axis `at` by gathering and weighting elements, without RESIZE."""
        if self.mode == "nearest":
            return t.take(x, axis.nearest(self.rounding), at)
        indices, weights = axis.taps(self.cubic, self.antialias, self.exclude_outside)
        terms = t.take(x, indices, at) * weights.reshape(*weights.shape, *(1,) * (x.rank - at - 1))
        return t.squeeze(t.reduce("SUM", terms, [at + 1]), at + 1)


@lowering("Upsample", since=7, note=_NOTE)
def upsample(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return resize_by_scales(x, t.constant(scales, np.float32), mode=mode)


@lowering("Upsample", since=9, note=_NOTE)
@lowering("Resize", since=10, note=_NOTE)
def resize_by_scales(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    mode = "linear" if mode == "bilinear" else mode
    require(mode in ("nearest", "linear"), f"mode cannot be '{mode}'")
    return _resample(x, _scaled(x, range(x.rank), scales, "asymmetric"), _Method(mode))


@lowering("Resize", since=11, note=_NOTE)
def resize(
    node: Node,
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    require(mode in ("nearest", "linear", "cubic"), f"mode cannot be '{mode}'")
    named = [x.axis(at) for at in axes or range(x.rank)]
    require(len(set(named)) == len(named), "an axis is repeated")
    transformation = coordinate_transformation_mode
    if sizes is not None and sizes.size:
        require(scales is None or not scales.size, "scales and sizes cannot both be given")
        plan = _sized(x, named, sizes, keep_aspect_ratio_policy, transformation)
    else:
        require(scales is not None, "it needs scales or sizes")
        assert scales is not None
        plan = _scaled(x, named, scales, transformation)
    cropping = transformation == "tf_crop_and_resize"
    if cropping and roi is not None and roi.size:
        require(roi.size == 2 * len(named), f"roi needs {2 * len(named)} entries")
        for at, (start, end) in zip(named, roi.known("roi").reshape(2, -1).T.tolist(), strict=True):
            plan[at] = replace(plan[at], start=start, end=end)
    if any(axis.count == axis.size > 1 and not _is_unchanged(axis) for axis in plan.values()):
        node.warn("an axis keeps its size but is resampled, as ONNX says; onnxruntime may copy it")
    cubic = cubic_coeff_a if mode == "cubic" else None
    y = _resample(
        x, plan, _Method(mode, nearest_mode, cubic, bool(antialias), bool(exclude_outside))
    )
    for at, axis in plan.items() if cropping else ():
        y = t.where(axis.outside().reshape(-1, *(1,) * (x.rank - at - 1)), extrapolation_value, y)
    return y


def _scaled(
    x: Tensor, named: Sequence[int], scales: Tensor, transformation: str
) -> dict[int, Axis]:
    """Describe each resized axis from the `scales` input."""
    factors = scales.known("scales").astype(np.float32).ravel()
    sound = len(factors) == len(named) and (np.isfinite(factors) & (factors > 0)).all()
    require(sound, f"scales needs {len(named)} positive entries")
    t.check_size([int(float(f) * x.shape[at]) for at, f in zip(named, factors, strict=True)])
    return {
        at: Axis(x.shape[at], int(factor * np.float32(x.shape[at])), float(factor), transformation)
        for at, factor in zip(named, factors, strict=True)
    }


def _sized(
    x: Tensor, named: Sequence[int], sizes: Tensor, policy: str, transformation: str
) -> dict[int, Axis]:
    """Describe each resized axis from the `sizes` input."""
    counts, lengths = sizes.integers("sizes"), [x.shape[at] for at in named]
    require(
        len(counts) == len(named) and min(counts) >= 0,
        f"sizes needs {len(named)} entries, none negative",
    )
    factors = [count / (size or 1) for count, size in zip(counts, lengths, strict=True)]
    if policy != "stretch":
        require(
            policy in ("not_larger", "not_smaller"),
            f"keep_aspect_ratio_policy cannot be '{policy}'",
        )
        factors = [min(factors) if policy == "not_larger" else max(factors)] * len(named)
        counts = [int(float(np.float32(factors[0]) * np.float32(size)) + 0.5) for size in lengths]
    return {
        at: Axis(size, count, factor, transformation)
        for at, size, count, factor in zip(named, lengths, counts, factors, strict=True)
    }


def _resample(x: Tensor, plan: Mapping[int, Axis], method: _Method) -> Tensor:
    shape = [plan[at].count if at in plan else size for at, size in enumerate(x.shape)]
    t.check_size(shape)
    if 0 in shape:
        return t.full(shape, 0, x.dtype)
    # Axes that shrink come first, which keeps the intermediate tensors small.
    ordered = sorted(plan.items(), key=lambda item: item[1].scale)
    plan = {at: axis for at, axis in ordered if not _is_unchanged(axis)}
    if method.mode == "nearest" or not plan:
        return _by_axis(x, plan, method)
    if x.is_float:
        wide = t.cast(x, np.float32) if x.dtype.itemsize < 4 else x
        return t.cast(_by_axis(wide, plan, method), x.dtype)
    if method.mode == "cubic" or method.antialias or x.dtype not in (np.int8, np.uint8):
        raise Unsupported(f"ONNX does not say how this interpolation of {x.dtype} rounds")
    return t.cast(_by_axis(t.cast(x, np.float32), plan, method) * _NUDGE, x.dtype)


def _is_unchanged(axis: Axis) -> bool:
    if axis.scale == 1 and axis.transformation == "tf_half_pixel_for_nn":
        return True  # Its half-pixel shift is not meant for the batch and the channels.
    return axis.count == axis.size and np.array_equal(axis.positions(), np.arange(axis.size))


def _by_axis(x: Tensor, plan: Mapping[int, Axis], method: _Method) -> Tensor:
    """Resize with RESIZE where it fits, two neighbouring axes at a time, and gather the rest."""
    native = x.data is None and t.storage_type(x.dtype) in (DType.FP32, DType.FP16, DType.INT8)
    params_by_axis = {
        at: params for at, axis in plan.items() if native and (params := method.params(axis))
    }
    for at, axis in plan.items():
        if at not in params_by_axis:
            x = method.resample(x, at, axis)
    while params_by_axis:
        last = max(params_by_axis)
        pair = {
            at: (plan[at], params_by_axis.pop(at))
            for at in (last - 1, last)
            if at in params_by_axis
        }
        x = _native(x, pair, "NEAREST" if method.mode == "nearest" else "BILINEAR")
    return x


def _native(x: Tensor, pair: Mapping[int, tuple[Axis, ResizeParams]], mode: str) -> Tensor:
    if min(pair) >= 2 and x.rank <= 5:
        moved = {at - 1: about for at, about in pair.items()}
        return channels_first(_emit(channels_last(x), moved, mode))
    return _emit(x, pair, mode)


def _emit(x: Tensor, pair: Mapping[int, tuple[Axis, ResizeParams]], mode: str) -> Tensor:
    """Emit one RESIZE for one axis, or for two neighbouring axes."""
    shape = [pair[at][0].count if at in pair else size for at, size in enumerate(x.shape)]
    if x.rank == 4 and set(pair) <= {1, 2} and max(x.shape[1:3]) <= RESIZE_MAX_SIZE:
        plane_axes = [pair.get(at) for at in (1, 2)]
    else:
        plane_axes = [pair.get(max(pair) - 1), pair[max(pair)]]
        plane = (entry[0].size if entry else 1 for entry in plane_axes)
        x = x.reshape(prod(x.shape[: min(pair)]), *plane, -1)
    scale = [
        n for entry in plane_axes for n in ((entry[1].unit, entry[1].step) if entry else (1, 1))
    ]
    offset = [entry[1].offset if entry else 0 for entry in plane_axes]
    border = [entry[1].border(entry[0]) if entry else 0 for entry in plane_axes]
    operands = map(shape_constant, (scale, offset, border))
    return t.emit("RESIZE", x, *operands, mode=mode).reshape(*shape)
