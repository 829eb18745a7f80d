"""Lowers ConvTranspose."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.lowerings.nn.conv import by_group, check_filter, conv, emit_filter
from tosa_tools.frontend.lowerings.nn.windows import (
    Ints,
    SlidingWindow,
    channels_first,
    channels_last,
)
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor


@lowering("ConvTranspose", note="1-D to 3-D.")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
    output_padding: Ints = None,
    output_shape: Ints = None,
) -> Tensor:
    bias = check_filter(x, w, b, kernel_shape, w.shape[1] * group)
    grouped = group > 0 and x.shape[1] == w.shape[0] and w.shape[0] % group == 0
    require(
        grouped, f"the channels of {list(x.shape)} and {list(w.shape)} do not fit group {group}"
    )
    rank = x.rank - 2
    strides, dilations = (
        _entries("strides", strides, rank, 1),
        _entries("dilations", dilations, rank, 1),
    )
    pads, extra = (
        _entries("pads", pads, 2 * rank, 0),
        _entries("output_padding", output_padding, rank, 0),
    )
    require(
        auto_pad in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
        f"auto_pad cannot be '{auto_pad}'",
    )
    if output_shape:  # Some exporters list the batch and the channels too.
        output_shape = _entries(
            "output_shape",
            output_shape[2:] if len(output_shape) == x.rank else output_shape,
            rank,
            1,
        )
    elif auto_pad.startswith("SAME"):
        output_shape = [size * stride for size, stride in zip(x.shape[2:], strides, strict=True)]
    # These are the windows of the Conv that this undoes: one on the output for each input.
    windows = [
        SlidingWindow(0, *about)
        for about in zip(
            w.shape[2:], strides, dilations, pads[:rank], pads[rank:], x.shape[2:], strict=True
        )
    ]
    windows = [*map(partial(_sized, auto_pad), windows, extra, output_shape or [0] * rank)]
    by_output = t.transpose(w.reshape(group, -1, *w.shape[1:]), (0, 2, 1, *range(3, w.rank + 1)))
    w = by_output.reshape(-1, *by_output.shape[2:])
    if rank == 3 or (group > 1 and w.shape[1] == 1):
        return _as_convolution(x, w, bias, windows, group)
    return _native(x, w, bias, windows, group)


def _entries(name: str, given: Ints, count: int, least: int) -> Sequence[int]:
    """Check a list attribute's length and minimum, and return it. Entries default to `least`."""
    entries = given or [least] * count
    require(
        len(entries) == count and min(entries) >= least,
        f"{name} needs {count} entries of {least} or more",
    )
    return entries


def _full_output_size(window: SlidingWindow) -> int:
    return (window.count - 1) * window.stride + window.span


def _sized(auto_pad: str, window: SlidingWindow, extra: int, wanted: int) -> SlidingWindow:
    """Return the window with its output size: `wanted` if it is not 0, or else set by the pads."""
    whole = _full_output_size(window) + extra
    if wanted:
        before = (max(whole - wanted, 0) + (auto_pad != "SAME_UPPER")) // 2
        return replace(window, size=wanted, before=before)
    require(whole > window.before + window.after, "the pads leave no output")
    return replace(window, size=whole - window.before - window.after)


def _insert_zeros(x: Tensor, steps: Sequence[int]) -> Tensor:
    """Insert `step - 1` zeros after each element of a channels-last tensor's spatial axes."""
    for axis, step in enumerate(steps, 1):
        spread = t.pad_axis(t.unsqueeze(x, axis + 1), axis + 1, 0, step - 1)
        x = spread.reshape(*t.with_size(x.shape, axis, x.shape[axis] * step))
    return x


def _native(
    x: Tensor, w: Tensor, bias: Tensor, windows: Sequence[SlidingWindow], group: int
) -> Tensor:
    """Lower to TOSA's TRANSPOSE_CONV2D. It has no dilation, so zeros go into the weights."""
    w = _insert_zeros(channels_last(w), [window.dilation for window in windows])
    w = t.crop(w, [0] * w.rank, (w.shape[0], *(window.span for window in windows), w.shape[-1]))
    x, flat = channels_last(x), len(windows) == 1
    if flat:
        x, w, windows = t.unsqueeze(x, 1), t.unsqueeze(w, 1), [SlidingWindow(1), *windows]
    # TOSA trims less than a kernel from each end. A slice takes the rest.
    trims = [(min(v.before, v.span - 1), min(v.overshoot, v.span - 1)) for v in windows]
    attributes = {
        "out_pad": tuple(-amount for pair in trims for amount in pair),
        "stride": tuple(window.stride for window in windows),
    }
    y = by_group(group, x, w, bias, partial(emit_filter, "TRANSPOSE_CONV2D", attributes=attributes))
    starts = [window.before - trim[0] for window, trim in zip(windows, trims, strict=True)]
    y = t.crop(y, (0, *starts, 0), (y.shape[0], *(window.size for window in windows), y.shape[3]))
    return channels_first(t.squeeze(y, 1) if flat else y)


def _as_convolution(
    x: Tensor, w: Tensor, bias: Tensor, windows: Sequence[SlidingWindow], group: int
) -> Tensor:
    """Lower to a Conv with the kernel mirrored and with zeros inserted into the input.

    TOSA has no depthwise or 3-D transposed convolution.
    """
    x = channels_first(_insert_zeros(channels_last(x), [window.stride for window in windows]))
    for axis in range(2, w.rank):
        w = t.reverse(w, axis)
    before = [max(v.span - 1 - v.before, 0) for v in windows]
    after = [max(v.size + v.before - v.count * v.stride, 0) for v in windows]
    y = conv(x, w, bias, dilations=[v.dilation for v in windows], pads=before + after, group=group)
    starts = [max(v.before - v.span + 1, 0) for v in windows]
    return t.crop(y, (0, 0, *starts), (*y.shape[:2], *(window.size for window in windows)))
