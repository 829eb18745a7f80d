"""Cuts a series in time, such as a recording or a sensor's log, into windows for an input."""

from collections.abc import Callable, Iterable, Iterator
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tosa_tools.data.contents import LazyArray
from tosa_tools.spec.types import Array, Shape


class Window(NamedTuple):
    length: int
    is_channels_first: bool = False


def window_of(shape: Shape, channels: int) -> Window | None:
    """Return how an input holds time steps of this many channels, or None if that is not clear."""
    sizes, values = [size for size in shape if size != 1], prod(shape)
    if values and channels == 1 and len(sizes) < 2:
        return Window(values)
    if values and len(sizes) == 2 and sizes.count(channels) == 1:
        return Window(values // channels, sizes[0] == channels)
    return None


def cut(
    path: Path,
    blocks: Callable[[], Iterable[Array]],
    steps: int,
    window: Window,
    hop: int,
    shape: Shape,
    dtype: np.dtype[Any],
) -> LazyArray:
    """Describe the windows of a series. `blocks` yields it in pieces, with a row for each step."""
    length = window.length
    count = max(0, (steps - length) // hop + 1)

    def windows() -> Iterator[Array]:
        held, start = None, 0  # The next window starts at this row of what is held.
        for block in blocks():
            held = block if held is None else np.concatenate([held, block])
            while start + length <= len(held):
                piece = held[start : start + length]
                yield (piece.T if window.is_channels_first else piece).reshape(shape)
                start += hop
            held, start = held[start:], max(0, start - len(held))

    too_short = f"skipped {path}: it has {steps} samples, and a frame takes {length}"
    return LazyArray(
        shape if count == 1 else (count, *shape),
        dtype,
        lambda: np.array(list(windows())),
        windows,
        f"frames of {length} with a hop of {hop}, an incomplete last frame left out",
        () if count else (too_short,),
        settings={} if hop == length else {"hop": int(hop)},
    )
