"""Lowers Conv."""

from collections.abc import Callable, Sequence
from functools import partial

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.nn.windows import (
    Ints,
    SlidingWindow,
    channels_first,
    channels_last,
    geometry,
    pad_explicitly,
    place_windows,
)
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.budget import budget


@lowering("Conv", note="1-D to 3-D.")
def conv(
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
) -> Tensor:
    bias = check_filter(x, w, b, kernel_shape, w.shape[0])
    windows = conv_windows(x, w, group, strides, dilations, pads, auto_pad)
    return convolve(x, w, bias, windows, group)


def conv_windows(
    x: Tensor, w: Tensor, group: int, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str
) -> list[SlidingWindow]:
    grouped = group > 0 and x.shape[1] == w.shape[1] * group and w.shape[0] % group == 0
    require(
        grouped, f"the channels of {list(x.shape)} and {list(w.shape)} do not fit group {group}"
    )
    return place_windows(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)


def convolve(
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    windows: Sequence[SlidingWindow],
    group: int,
    zero_points: tuple[int, int] = (0, 0),
) -> Tensor:
    """Convolve a channels-first tensor.

    The operands are floats, or int8 with zero points and an int32 bias.
    """
    # If every window lies in the leading padding, cropping would leave no input, so pad explicitly.
    amounts = [(window.before * (window.size + window.overshoot < 1), 0) for window in windows]
    x, windows = pad_explicitly(x, windows, amounts, zero_points[0])
    x, w, flat = channels_last(x), channels_last(w), len(windows) == 1
    if flat:
        x, w, windows = t.unsqueeze(x, 1), t.unsqueeze(w, 1), [SlidingWindow(1), *windows]
    attributes = {"dilation": tuple(window.dilation for window in windows), **geometry(windows)}
    if group > 1 and w.shape[-1] == 1 and len(windows) == 2:
        by_channel = t.transpose(w.reshape(group, -1, *w.shape[1:3]), (2, 3, 0, 1))
        y = emit_filter("DEPTHWISE_CONV2D", x, by_channel, bias, attributes, zero_points)
    else:
        dense = partial(
            emit_filter, f"CONV{len(windows)}D", attributes=attributes, zero_points=zero_points
        )
        y = by_group(group, x, w, bias, dense)
    return channels_first(t.squeeze(y, 1) if flat else y)


def check_filter(
    x: Tensor, w: Tensor, b: Tensor | None, kernel_shape: Ints, outputs: int
) -> Tensor:
    """Run the checks that the convolution operators share, and return the bias (zeros if none)."""
    require(x.rank == w.rank >= 3, "X and W need the same rank, of 3 or more")
    require(x.is_float, f"it cannot take {x.dtype}")
    if x.rank > 5:
        raise Unsupported(f"it has {x.rank - 2} spatial axes; TOSA convolves at most 3")
    require(not kernel_shape or tuple(kernel_shape) == w.shape[2:], "kernel_shape contradicts W")
    require(b is None or b.shape == (outputs,), f"B needs {outputs} entries")
    return t.full((outputs,), 0, x.dtype) if b is None else b


def emit_filter(
    kind: str,
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    attributes: dict[str, tuple[int, ...]],
    zero_points: tuple[int, int] = (0, 0),
) -> Tensor:
    """Emit one TOSA convolution of this kind, with its zero points and accumulator type."""
    points = (t.constant([point], x.dtype) for point in zero_points)
    summed_as = "FP32" if x.is_float else "INT32"
    return t.emit(kind, x, w, bias, *points, dtype=bias.dtype, acc_type=summed_as, **attributes)


def by_group(
    group: int,
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    apply: Callable[[Tensor, Tensor, Tensor], Tensor],
) -> Tensor:
    """Call `apply` once per group and concatenate the results, since TOSA has no groups.

    All operands are channels-last.
    """
    budget().check_operators(4 * group)  # Three slices and a convolution for each.
    inputs = t.split(x, -1, [x.shape[-1] // group] * group)
    outputs = [w.shape[0] // group] * group
    return t.concat([*map(apply, inputs, t.split(w, 0, outputs), t.split(bias, 0, outputs))], -1)
