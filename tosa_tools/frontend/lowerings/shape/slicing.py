"""Lowers the operators that cut, join or repeat tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.facts import MovingSlice, SliceKey
from tosa_tools.frontend.lowerings.shape.indices import clamp_index, wrap_index
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.core import builder, workspace
from tosa_tools.frontend.tensors.selections import Selected, Selection
from tosa_tools.frontend.tensors.tracing import ElementTracer
from tosa_tools.ir.graph import Value

_ONE_EACH = "starts, ends, axes and steps need one entry for each of some distinct axes"


@lowering("Slice")
def slice_by_attributes(
    x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Tensor:
    named = None if axes is None else t.constant(axes, np.int64)
    return _crop(x, t.constant(starts, np.int64), t.constant(ends, np.int64), named)


@lowering("DynamicSlice")
@lowering(
    "Slice",
    since=10,
    note="An end must be a constant, or a fixed number past a "
    "[run-time start](limits.md#slices-that-may-run-off-their-axis).",
)
def slice_(
    node: Node,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor | Selected:
    if starts.data is not None or ends.data is not None:
        return _crop(x, starts, ends, axes, steps)
    named = list(range(starts.size)) if axes is None else axes.integers("axes")
    strides = [1] * len(named) if steps is None else steps.integers("steps")
    fits = starts.shape == ends.shape == (len(strides),) == (len({*map(x.axis, named)}),)
    require(fits and len(named) == len(strides), _ONE_EACH)
    require(all(strides), "a step is zero")
    tracer, moving = ElementTracer(), []
    bounds = zip(tracer.ids(starts).tolist(), tracer.ids(ends).tolist(), strict=True)
    for index, (axis, step, (start, end)) in enumerate(zip(named, strides, bounds, strict=True)):
        first, span = tracer.difference(start), tracer.difference(end, start)
        count = len(range(0, span or 0, step))
        if first is not None and span is not None:
            x = _crop(x, *(t.constant([number]) for number in (first, first + span, axis, step)))
        elif span is not None and count > 0 and (count - 1) * abs(step) < x.shape[axis]:
            source, offsets = tracer.isolated(start), range(0, span, step)
            moving.append(_Window(x.axis(axis), t.pick(starts, 0, index), source, offsets))
        else:
            (starts if first is None else ends).known("starts" if first is None else "ends")
    for window in moving:
        key, size = SliceKey(*node.place, window.axis), x.shape[window.axis]
        if (length := t.facts().trial_lengths.get(key)) is not None:
            x = _of_length(x, window.axis, length)
            continue
        first_index = wrap_index(window.start, size)
        x = t.take(x, window.indices(first_index, size), window.axis)
        if diagnostic := t.facts().masked.get(key):
            return Selected(x, window.axis, Selection(window.mask(first_index, size), diagnostic))
        can_be_masked = len(moving) == 1 and len(window.offsets) > 1
        t.facts().slices.append(window.described(key, size, can_be_masked))
    return x


@dataclass(frozen=True)
class _Window:
    """Holds one axis of a slice whose start is known only at run time."""

    axis: int
    start: Tensor
    source: Value  # The start by itself, for the checks of its range.
    offsets: range  # Of its elements, from the start.

    def _places(self, first: Tensor) -> Tensor:
        t.check_folded((len(self.offsets),))
        return first + np.arange(0, self.offsets.stop, self.offsets.step)

    def indices(self, first: Tensor, size: int) -> Tensor:
        """Return the indices. Where ONNX's slice runs off the axis, the axis's end repeats."""
        places = self._places(first)
        if len(self.offsets) == 1:
            return places
        return t.minimum(places, size - 1) if self.offsets.step > 0 else t.maximum(places, 0)

    def mask(self, first: Tensor, size: int) -> Tensor:
        """Return which elements ONNX's slice has. It clamps the start and the end to the axis."""
        span = self.offsets.stop
        start = clamp_index(self.start, -size - abs(span) - 1, size + abs(span))
        end = t.where(start + span < 0, start + (span + size), start + span)
        if span > 0:
            return (self._places(first) < t.minimum(end, size)) & (start < size)
        return self._places(first) > t.maximum(end, -1)

    def described(self, key: SliceKey, size: int, can_be_masked: bool) -> MovingSlice:
        span, last = self.offsets.stop, self.offsets[-1]
        # A start and an end on either side of 0 count from opposite ends of the axis.
        if span > 0:
            ranges = (0, size - 1 - last), (-size, -1 - span)
        else:
            ranges = (-span, size - 1), (-size - last, -1)
        return MovingSlice(
            *(key, builder().origins[0], self.source, len(self.offsets), size),
            inside=tuple((low, high) for low, high in ranges if low <= high),
            is_conditional=workspace().is_conditional,
            can_be_masked=can_be_masked,
        )


def _of_length(x: Tensor, axis: int, length: int) -> Tensor:
    """Return a stand-in for a slice of another length, of which only the shape is valid."""
    shape = t.with_size(x.shape, axis, length)
    if 0 in shape:
        return t.full(shape, 0, x.dtype)
    return t.wrap(Value(t.storage_type(x.dtype), shape), x.dtype)


def _crop(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    firsts, lasts = starts.integers("starts"), ends.integers("ends")
    named = [
        x.axis(axis) for axis in (range(len(firsts)) if axes is None else axes.integers("axes"))
    ]
    strides = [1] * len(named) if steps is None else steps.integers("steps")
    alike = len(firsts) == len(lasts) == len(named) == len(strides) == len(set(named))
    require(alike, _ONE_EACH)
    require(all(strides), "a step is zero")
    corner, sizes, strided = [0] * x.rank, list(x.shape), {}
    for axis, start, end, step in zip(named, firsts, lasts, strides, strict=True):
        size = x.shape[axis]
        # Unlike Python, ONNX clamps a start that lies before the first element to that element.
        picked = range(size)[max(start, -size) : end : step]
        if step == 1 or len(picked) <= 1:
            corner[axis], sizes[axis] = max(picked.start, 0), len(picked)
        else:
            strided[axis] = picked
    x = t.crop(x, corner, sizes)
    for axis, picked in strided.items():
        x = t.slice_axis(
            x, axis, picked.start, None if picked.stop < 0 else picked.stop, picked.step
        )
    return x


@lowering("Split")
def split(
    node: Node,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int | None = None,
) -> list[Tensor]:
    size, count = x.shape[x.axis(axis)], node.output_count
    sizes = split if given is None else _lengths(node, given)
    require(num_outputs in (None, count), f"num_outputs must be {count}")
    if not sizes:
        require(num_outputs or size % count == 0, f"{size} does not divide into {count} parts")
        chunk = -(-size // count)
        sizes = [min(chunk, max(0, size - index * chunk)) for index in range(count)]
    fits = len(sizes) == count and sum(sizes) == size and min(sizes) >= 0
    require(fits, f"{list(sizes)} does not split {size} into {count} parts")
    return t.split(x, axis, sizes)


def _lengths(node: Node, given: Tensor) -> list[int]:
    """Read Split's second input, which in opset 1 has the type of the data."""
    return (t.cast(given, np.int64) if node.opset < 2 else given).integers("split")


@lowering("Concat", since=4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    return t.concat(parts, axis)


@lowering("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    multiples = repeats.integers("repeats")
    fits = len(multiples) == x.rank and min(multiples, default=0) >= 0
    require(fits, f"repeats needs {x.rank} entries, none negative")
    return t.tile(x, multiples)


@lowering("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return t.broadcast_to(x, t.broadcast_shape(x.shape, shape.integers("the shape")))
