"""Describes a convolution or a pool along one axis, and emits one with any window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tosa_tools.devices.ethos_u.legalize.movement import cut
from tosa_tools.ir.builder import Builder
from tosa_tools.ir.graph import Operator, Value

POOLS = ("AVG_POOL2D", "MAX_POOL2D")
WINDOWED = ("CONV2D", "DEPTHWISE_CONV2D", *POOLS)


@dataclass(frozen=True)
class Window:
    """Result `i` reads the inputs `start + i * stride + tap * dilation`, or else padding."""

    count: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    start: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def reads(self) -> range:
        return range(self.start, self.start + (self.count - 1) * self.stride + self.span)

    def for_results(self, results: range) -> "Window":
        return replace(self, count=len(results), start=self.start + results.start * self.stride)

    def shifted(self, offset: int) -> "Window":
        return replace(self, start=self.start + offset)


def windows_of(operator: Operator) -> tuple[Window, Window]:
    """Return the windows along the height and the width."""
    about, weights = operator.attributes, operator.inputs[min(1, len(operator.inputs) - 1)]
    taps = about.get("kernel") or weights.shape[operator.kind == "CONV2D" :]
    rows, columns = (
        Window(
            operator.output.shape[1 + at],
            taps[at],
            about["stride"][at],
            about.get("dilation", (1, 1))[at] if taps[at] > 1 else 1,
            -about["pad"][2 * at],
        )
        for at in (0, 1)
    )
    return rows, columns


def framed(builder: Builder, x: Value, windows: Sequence[Window]) -> tuple[Value, dict[str, Any]]:
    """Cut what the windows do not read, as TOSA requires. Return the rest and the attributes."""
    pad: list[int] = []
    for axis, window in enumerate(windows, 1):
        size, reads = x.shape[axis], window.reads
        pad += max(-reads.start, 0), max(reads.stop - size, 0)
        first = max(reads.start, 0)
        x = cut(builder, x, axis, first, min(reads.stop, size) - first)
    stride = tuple(window.stride if window.count > 1 else 1 for window in windows)
    dilation = tuple(window.dilation if window.taps > 1 else 1 for window in windows)
    return x, {"pad": tuple(pad), "stride": stride, "dilation": dilation}


def with_windows(
    builder: Builder, operator: Operator, x: Value, windows: Sequence[Window], *operands: Value
) -> Value:
    """Emit a convolution or a pool again, on another input, and perhaps with other weights."""
    x, geometry = framed(builder, x, windows)
    if operator.kind in POOLS:
        del geometry["dilation"]
        geometry["kernel"] = tuple(window.taps for window in windows)
    builder.inherit(operator)
    inputs = x, *operands, *operator.inputs[1 + len(operands) :]
    return builder.emit(
        operator.kind, *inputs, dtype=operator.output.dtype, **operator.attributes | geometry
    )
