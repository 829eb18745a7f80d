"""Lowers Pad, in every mode."""

from collections.abc import Callable, Sequence

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor


@lowering("Pad", since=2)
def pad_by_attributes(
    data: Tensor, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Tensor:
    return pad(data, t.constant(pads, np.int64), t.constant(value, data.dtype), mode=mode)


@lowering(
    "Pad",
    since=11,
    note="`pads` and `axes` must be constants. Negative pads crop before the others are filled.",
)
def pad(
    data: Tensor,
    pads: Tensor,
    constant_value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    require(mode == "constant" or mode in _BORDERS, f"mode cannot be '{mode}'")
    listed = pads.integers("pads")
    named = range(data.rank) if axes is None else [*map(data.axis, axes.integers("axes"))]
    require(len(listed) == 2 * len(named), f"pads needs {2 * len(named)} entries")
    require(len(set(named)) == len(named), "axes repeats an axis")
    by_axis = {axis: (listed[i], listed[i + len(named)]) for i, axis in enumerate(named)}
    amounts = [by_axis.get(axis, (0, 0)) for axis in range(data.rank)]
    shape = [size + sum(pair) for size, pair in zip(data.shape, amounts, strict=True)]
    require(min(shape, default=0) >= 0, "negative pads remove more than there is")
    t.check_size(shape)
    starts = [max(0, -before) for before, _ in amounts]
    kept = [n + min(a, 0) + min(b, 0) for n, (a, b) in zip(data.shape, amounts, strict=True)]
    amounts = [(max(before, 0), max(after, 0)) for before, after in amounts]
    if mode == "constant":
        fill = _fill(data, constant_value)
        if min(kept, default=1) <= 0:
            return t.broadcast_to(fill, shape)
        return t.pad(t.crop(data, starts, kept), amounts, fill)
    if 0 in shape:
        return t.full(shape, 0, data.dtype)
    require(min(kept, default=1) > 0, f"nothing is left of an axis to fill its {mode} padding from")
    data = t.crop(data, starts, kept)
    for axis, (before, after) in enumerate(amounts):
        if before or after:
            head, tail = _BORDERS[mode](data, axis, before, after)
            data = t.concat([head, data, tail], axis)
    return data


def _fill(data: Tensor, given: Tensor | None) -> Tensor:
    if given is None or not given.size:
        return t.constant(0, data.dtype)
    require(given.size == 1, "constant_value must hold one element")
    return t.alike(data, given)[1].reshape()


def _repeat(x: Tensor, axis: int, times: int) -> Tensor:
    return t.tile(x, t.with_size((1,) * x.rank, axis, times))


def _cycle(period: Tensor, axis: int, start: int, length: int) -> Tensor:
    """Return `length` elements from position `start` of `period` repeated endlessly."""
    start %= period.shape[axis]
    repeated = _repeat(period, axis, -(-(start + length) // period.shape[axis]))
    return t.slice_axis(repeated, axis, start, start + length)


def _edge(x: Tensor, axis: int, before: int, after: int) -> tuple[Tensor, Tensor]:
    first, last = t.slice_axis(x, axis, 0, 1), t.slice_axis(x, axis, -1, None)
    return _repeat(first, axis, before), _repeat(last, axis, after)


def _wrap(x: Tensor, axis: int, before: int, after: int) -> tuple[Tensor, Tensor]:
    return _cycle(x, axis, -before, before), _cycle(x, axis, 0, after)


def _reflect(x: Tensor, axis: int, before: int, after: int) -> tuple[Tensor, Tensor]:
    size = x.shape[axis]
    if max(before, after) < size:
        head = t.slice_axis(x, axis, 1, before + 1)
        tail = t.slice_axis(x, axis, size - 1 - after, size - 1)
        return t.reverse(head, axis), t.reverse(tail, axis)
    period = t.concat([x, t.reverse(t.slice_axis(x, axis, 1, -1), axis)], axis)
    return _cycle(period, axis, -before, before), _cycle(period, axis, size, after)


_BORDERS: dict[str, Callable[[Tensor, int, int, int], tuple[Tensor, Tensor]]] = {
    "edge": _edge,
    "wrap": _wrap,
    "reflect": _reflect,
}
