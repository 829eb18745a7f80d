"""Computes the positions and padding of sliding windows, for convolutions and pools."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.spec.types import Array

Ints = Sequence[int] | None  # A list attribute that may be left out.
_AUTOMATIC = ("VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class SlidingWindow:
    """Describes the sliding windows along one axis.

    `size` is the input's size, `before` and `after` are the padding, and `count` is the output's
    size.
    """

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0  # As ONNX declares it. The windows may stop short of it, or hang over it.
    count: int = 1

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def overshoot(self) -> int:
        """Return how far the last window extends past the input: the end padding that TOSA needs.

        It is negative if the last window stops short of the end.
        """
        return (self.count - 1) * self.stride + self.span - self.before - self.size

    def _starts(self) -> Array:
        t.check_folded((self.count,))
        return np.arange(self.count) * self.stride - self.before

    def taps(self) -> Array:
        """Return the input position under each tap of each window, as [count, kernel]."""
        t.check_folded((self.count, self.kernel))
        return np.add.outer(self._starts(), np.arange(self.kernel) * self.dilation)

    def taps_inside(self, start: int, stop: int) -> Array:
        """Return how many taps of each window lie in the range [start, stop)."""
        starts = self._starts()
        first, last = (
            np.clip(-((starts - at) // self.dilation), 0, self.kernel) for at in (start, stop)
        )
        return np.asarray(last - first)


def place_windows(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[SlidingWindow]:
    """Check ONNX's window attributes, and return a Window for each spatial axis."""
    rank = len(sizes)
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    require(rank, "the input needs a batch, channels and at least one more axis")
    for name, values in (("kernel_shape", kernel), ("strides", strides), ("dilations", dilations)):
        require(len(values) == rank and min(values) > 0, f"{name} needs {rank} positive entries")
    require(
        len(pads) == 2 * rank and min(pads) >= 0, f"pads needs {2 * rank} entries, none negative"
    )
    automatic = auto_pad not in ("NOTSET", "")
    require(not automatic or auto_pad in _AUTOMATIC, f"auto_pad cannot be '{auto_pad}'")
    windows = [*map(SlidingWindow, sizes, kernel, strides, dilations, pads[:rank], pads[rank:])]
    if automatic:
        padded = [_auto_padded(replace(w, before=0, after=0), auto_pad) for w in windows]
        require(not any(pads) or padded == windows, "pads and auto_pad contradict each other")
        windows = padded
    return [_counted(window, bool(ceil_mode) and not automatic) for window in windows]


def _auto_padded(window: SlidingWindow, auto_pad: str) -> SlidingWindow:
    if not auto_pad.startswith("SAME"):
        return window
    total = max(0, replace(window, count=-(-window.size // window.stride)).overshoot)
    before = (total + (auto_pad == "SAME_LOWER")) // 2
    return replace(window, before=before, after=total - before)


def _counted(window: SlidingWindow, round_up: bool) -> SlidingWindow:
    """Return the window with its output size filled in. `round_up` is ONNX's `ceil_mode`."""
    padded = window.size + window.before + window.after
    count = (padded - window.span + (window.stride - 1) * round_up) // window.stride + 1
    if round_up and (count - 1) * window.stride >= window.size + window.before:
        count -= 1  # No window may start in the end padding.
    require(count > 0, f"a window of {window.span} does not fit the padded size of {padded}")
    t.check_size((padded,))
    # Devices limit the stride and the dilation, so set each to 1 where it has no effect.
    stride = window.stride if count > 1 else 1
    return replace(
        window, count=count, stride=stride, dilation=window.dilation if window.kernel > 1 else 1
    )


def pad_explicitly(
    x: Tensor, windows: Sequence[SlidingWindow], amounts: Sequence[tuple[int, int]], fill: t.Operand
) -> tuple[Tensor, list[SlidingWindow]]:
    """Pad a channels-first tensor explicitly by `amounts`, and crop what no window covers.

    Return the tensor and the adjusted windows, which fit it exactly, as TOSA demands.
    """
    x, moved = t.pad(x, [(0, 0), (0, 0), *amounts], fill), []
    for window, (before, after) in zip(windows, amounts, strict=True):
        window = replace(window, size=window.size + before + after, before=window.before - before)
        uncovered = min(window.overshoot, 0)
        moved.append(
            replace(window, size=window.size + uncovered, after=window.overshoot - uncovered)
        )
    return t.crop(x, [0] * x.rank, (*x.shape[:2], *(window.size for window in moved))), moved


def geometry(windows: Sequence[SlidingWindow]) -> dict[str, tuple[int, ...]]:
    """Return TOSA's `pad` and `stride` attributes for these windows."""
    return {
        "pad": tuple(amount for window in windows for amount in (window.before, window.after)),
        "stride": tuple(window.stride for window in windows),
    }


def channels_last(x: Tensor) -> Tensor:
    return t.move_axis(x, 1, -1)


def channels_first(x: Tensor) -> Tensor:
    return t.move_axis(x, -1, 1)
