"""Where sliding windows lie: the arithmetic that convolutions and pools share."""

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
class Window:
    """The windows along one axis."""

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
        """How far the last window passes the input's end: the end pad that TOSA must be given."""
        return (self.count - 1) * self.stride + self.span - self.before - self.size

    def taps(self) -> Array:
        """The input position under each tap of each window, as [count, kernel]."""
        t.check_size((self.count, self.kernel))
        starts = np.arange(self.count) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.kernel) * self.dilation)

    def taps_inside(self, start: int, stop: int) -> Array:
        """How many taps of each window lie from `start` up to `stop`."""
        starts = np.arange(self.count) * self.stride - self.before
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
) -> list[Window]:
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
    windows = [*map(Window, sizes, kernel, strides, dilations, pads[:rank], pads[rank:])]
    if automatic:
        padded = [_auto_padded(replace(w, before=0, after=0), auto_pad) for w in windows]
        require(not any(pads) or padded == windows, "pads and auto_pad contradict each other")
        windows = padded
    return [_counted(window, bool(ceil_mode) and not automatic) for window in windows]


def _auto_padded(window: Window, auto_pad: str) -> Window:
    if not auto_pad.startswith("SAME"):
        return window
    total = max(0, replace(window, count=-(-window.size // window.stride)).overshoot)
    before = (total + (auto_pad == "SAME_LOWER")) // 2
    return replace(window, before=before, after=total - before)


def _counted(window: Window, round_up: bool) -> Window:
    padded = window.size + window.before + window.after
    count = (padded - window.span + (window.stride - 1) * round_up) // window.stride + 1
    if round_up and (count - 1) * window.stride >= window.size + window.before:
        count -= 1  # No window may start in the end padding.
    require(count > 0, f"a window of {window.span} does not fit the padded size of {padded}")
    t.check_size((padded,))
    # Neither setting matters here, and devices limit both.
    stride = window.stride if count > 1 else 1
    return replace(
        window, count=count, stride=stride, dilation=window.dilation if window.kernel > 1 else 1
    )


def write_out_padding(
    x: Tensor, windows: Sequence[Window], amounts: Sequence[tuple[int, int]], fill: t.Operand
) -> tuple[Tensor, list[Window]]:
    """Make some of the padding part of a channels-first tensor, and drop what no window reaches.

    The windows that come back fill the result exactly, as TOSA demands.
    """
    x, moved = t.pad(x, [(0, 0), (0, 0), *amounts], fill), []
    for window, (before, after) in zip(windows, amounts, strict=True):
        window = replace(window, size=window.size + before + after, before=window.before - before)
        unreached = min(window.overshoot, 0)
        moved.append(
            replace(window, size=window.size + unreached, after=window.overshoot - unreached)
        )
    return t.crop(x, [0] * x.rank, (*x.shape[:2], *(window.size for window in moved))), moved


def geometry(windows: Sequence[Window]) -> dict[str, tuple[int, ...]]:
    """TOSA's `pad` and `stride` attributes."""
    return {
        "pad": tuple(amount for window in windows for amount in (window.before, window.after)),
        "stride": tuple(window.stride for window in windows),
    }


def channels_last(x: Tensor) -> Tensor:
    return t.move_axis(x, 1, -1)


def channels_first(x: Tensor) -> Tensor:
    return t.move_axis(x, -1, 1)
