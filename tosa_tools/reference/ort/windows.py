"""Rewrites pools and convolutions to use explicit padding.

The window arithmetic is not shared with the converter, so that each is a check on the other.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tosa_tools.reference.ort.runtime import NodeCall
from tosa_tools.spec.types import Array, Shape, is_float
from tosa_tools.support.errors import NoReferenceError

Run = Callable[[NodeCall], list[Any]]

_POOL_OPSET = 19  # From here on, all three pools have dilations.
_GLOBAL_LP_OPSET = 21  # onnxruntime has no later kernel, and later opsets only add types.


@dataclass(frozen=True)
class _Axis:
    size: int
    before: int
    after: int
    span: int  # From the start of the first window to the end of the last.


def convolution_needs_rewrite(call: NodeCall) -> bool:
    if not call.get("auto_pad", "").startswith("SAME"):
        return False
    may_skip = max(call.get("strides") or [1]) > min(call.get("kernel_shape") or [1])
    return bool(may_skip or max(call.get("dilations") or [1]) > 1)


def pool_needs_rewrite(call: NodeCall) -> bool:
    if call.get("auto_pad", "NOTSET") != "NOTSET":
        return bool(call.get("ceil_mode")) or convolution_needs_rewrite(call)
    widest = max(call.get("pads") or [0])
    is_dilated = max(call.get("dilations") or [1]) > 1
    return bool(widest >= (1 if is_dilated else min(call.get("kernel_shape") or [1])))


def _axes(call: NodeCall, sizes: Shape, kernel: Shape) -> list[_Axis]:
    rank, mode = len(sizes), call.get("auto_pad", "NOTSET")
    strides, dilations = call.get("strides") or [1] * rank, call.get("dilations") or [1] * rank
    pads = (call.get("pads") if mode == "NOTSET" else None) or [0] * 2 * rank
    lengths = {len(kernel), len(strides), len(dilations), len(pads) / 2}
    if lengths != {rank} or min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise NoReferenceError("its window does not suit its input")
    axes = []
    for index, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        window = (kernel[index] - 1) * dilations[index] + 1
        before, after = pads[index], pads[rank + index]
        if mode.startswith("SAME"):
            total = max(0, (size - 1) // stride * stride + window - size)
            before = (total + (mode == "SAME_LOWER")) // 2
            after = total - before
        steps, remainder = divmod(before + size + after - window, stride)
        if mode == "NOTSET" and call.get("ceil_mode"):
            steps += remainder > 0
            steps -= steps * stride >= before + size  # It would start in the end padding.
        if steps < 0:
            raise NoReferenceError("its window is larger than its padded input")
        axes.append(_Axis(size, before, after, steps * stride + window))
    return axes


def convolution(call: NodeCall, run: Run) -> list[Any]:
    if not convolution_needs_rewrite(call):
        return run(call)
    weights = call.inputs[3 if call.op_type == "QLinearConv" else 1]
    axes = _axes(call, call.inputs[0].shape[2:], weights.shape[2:])
    pads = [axis.before for axis in axes] + [axis.after for axis in axes]
    return run(call.with_attributes(auto_pad=None, pads=pads))


def pool(call: NodeCall, run: Run) -> list[Any]:
    x = call.inputs[0]
    if not pool_needs_rewrite(call) and not (call.op_type == "MaxPool" and holds_minus_infinity(x)):
        return run(call)
    axes = _axes(call, x.shape[2:], tuple(call.get("kernel_shape", ())))
    plain = replace(call, opset=_POOL_OPSET).with_attributes(
        auto_pad=None, pads=None, ceil_mode=None, count_include_pad=None, storage_order=None
    )
    if call.op_type == "MaxPool":
        return _max_pool(plain, axes, bool(call.get("storage_order")), run)
    (result,) = run(replace(plain, inputs=[_padded_to_windows(x.astype(np.float32), axes, 0, 0)]))
    if call.op_type == "AveragePool":
        ones = np.ones((1, 1, *x.shape[2:]), np.float32)
        counted = _padded_to_windows(ones, axes, call.get("count_include_pad", 0), 0)
        (share,) = run(replace(plain, inputs=[counted]))
        result = result / np.where(share > 0, share, 1)
    return [result.astype(x.dtype)]


def holds_minus_infinity(x: Array) -> bool:
    """Return whether `x` contains -inf, which onnxruntime's max pools get wrong.

    Their maximum starts at the lowest finite value, so they never give -inf.
    """
    return is_float(x.dtype) and bool((x == -np.inf).any())


def global_max_pool(call: NodeCall, run: Run) -> list[Any]:
    x = call.inputs[0]
    if not holds_minus_infinity(x):
        return run(call)
    return pool(replace(call, op_type="MaxPool").with_attributes(kernel_shape=x.shape[2:]), run)


def global_lp_pool(call: NodeCall, run: Run) -> list[Any]:
    return run(replace(call, opset=min(call.opset, _GLOBAL_LP_OPSET)))


def _padded_to_windows(x: Array, axes: list[_Axis], padding: float, overhang: float) -> Array:
    """Pad and crop `x` to exactly the elements that the windows cover.

    `padding` fills the declared padding, and `overhang` anything that a window covers beyond it.
    """
    outer = [(0, 0), (0, 0)]
    x = np.pad(x, outer + [(a.before, a.after) for a in axes], constant_values=padding)
    beyond = [(0, max(0, a.span - size)) for a, size in zip(axes, x.shape[2:], strict=True)]
    x = np.pad(x, outer + beyond, constant_values=overhang)
    return np.ascontiguousarray(x[(..., *(slice(axis.span) for axis in axes))])


def _lowest(dtype: np.dtype[Any]) -> float:
    if is_float(dtype):
        held = np.float32 if dtype == np.float64 else dtype.type  # TOSA has no float64.
        return float(np.nextafter(held(-np.inf), held(0)))
    return float(np.iinfo(dtype).min)


def _max_pool(plain: NodeCall, axes: list[_Axis], column_major: bool, run: Run) -> list[Any]:
    """Run a MaxPool in float64, where the padding can lie below every real element.

    ONNX does not define a window that lies wholly in padding. Here it gives the lowest value, at
    index -1.
    """
    x = plain.inputs[0]
    padding, least = -1.7e308, -1.6e308
    padded = _padded_to_windows(np.maximum(x.astype(np.float64), least), axes, padding, padding)
    values, places = run(replace(plain, inputs=[padded], outputs=(True, True)))
    is_empty = values == padding
    values = np.where(is_empty, _lowest(x.dtype), np.where(values <= least, -np.inf, values))
    if not any(plain.outputs[1:]):
        return [values.astype(x.dtype), None][: len(plain.outputs)]
    numbers = np.arange(x.size).reshape(x.shape)
    if column_major:
        numbers = numbers.reshape(*x.shape[:2], *x.shape[:1:-1])
        numbers = numbers.transpose(0, 1, *range(x.ndim - 1, 1, -1))
    return [values.astype(x.dtype), _padded_to_windows(numbers, axes, -1, -1).ravel()[places]]
