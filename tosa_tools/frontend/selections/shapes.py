"""Lowers the nodes that read, compute or change the shape of a selection."""

from collections.abc import Callable
from math import prod

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.lowerings.math.cumulative import running_total
from tosa_tools.frontend.lowerings.shape.indices import clamp_index
from tosa_tools.frontend.selections.call import Results, SelectionCall
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.selections import OWN_ROW, Counted, Selected, Selection
from tosa_tools.spec.types import Array


def _counted(call: SelectionCall, dense: Tensor, is_count: Array) -> Tensor | Counted:
    call.need(dense.data is not None)
    return Counted(dense, is_count, call.selection) if is_count.any() else dense


def _count_axis(call: SelectionCall, shape: Counted) -> int:
    """Return the one entry of a shape that is the count, counted from the end."""
    (places,) = np.nonzero(shape.is_count.ravel())
    call.need(len(places) == 1)
    return int(places[0]) - shape.dense.size


def shape(call: SelectionCall) -> Results:
    if not isinstance(x := call.inputs[0], Selected):
        return call.dense()
    if call.op_type == "Size":
        call.need(x.dense.size == x.selection.mask.size)
        return [_counted(call, call.dense()[0], np.array(True))]
    span = slice(call.attributes.get("start"), call.attributes.get("end"))
    return [_counted(call, call.dense()[0], (np.arange(x.dense.rank) == x.axis)[span])]


def move_counts(call: SelectionCall) -> Results:
    """Lower a node that only moves the entries of shapes, and move the marks on them alike."""
    every = range(len(call.inputs))
    moved = {"Concat": every, "Where": every[1:]}.get(call.op_type, every[:1])
    marks = {}
    for index, x in enumerate(call.inputs):
        if isinstance(x, Counted):
            call.need(index in moved)
            marks[index] = t.constant(x.is_count, x.dense.dtype)
        elif index in moved:
            marks[index] = t.full(call.plain(index).shape, 0, call.plain(index).dtype)
    results = call.dense()
    call.need(all(x.dtype in (np.int32, np.int64) for x in results))
    pairs = zip(results, call.dense(marks), strict=True)
    return [_counted(call, x, mark.known("a shape") != 0) for x, mark in pairs]


def compare_counts(call: SelectionCall) -> Results:
    """Lower the test for -1 that PyTorch puts before an Expand. No count is negative."""
    call.need(len(call.selections) == 1 and (call.plain(1).known("a size") < 0).all())
    return call.dense()


def transpose(call: SelectionCall) -> Results:
    x = call.only_first()
    perm = call.attributes.get("perm") or range(x.dense.rank)[::-1]
    call.need(x.axis in perm)
    return call.along(list(perm).index(x.axis))


def reshape(call: SelectionCall) -> Results:
    """Lower a reshape that keeps the selected axis whole, or joins later axes to it."""
    x, (y,) = call.selected(0), call.dense()
    length, before = x.selection.mask.size, prod(x.dense.shape[: x.axis])
    axes = [i for i, size in enumerate(y.shape) if size > 1 and prod(y.shape[:i]) == before]
    call.need(axes and y.shape[axes[0]] % length == 0)
    axis, repeats = axes[0], y.shape[axes[0]] // length
    if call.op_type == "Squeeze":
        call.need(call.axes(1, x.dense))  # Without them, a count of 1 would be dropped too.
    if call.op_type == "Reshape":
        wanted = call.inputs[1]
        sizes = (wanted.dense if isinstance(wanted, Counted) else call.plain(1)).integers(
            "the shape"
        )
        call.need(axis == x.axis or sizes[x.axis : x.axis + 1] != [0])  # A 0 copies the count.
        if isinstance(wanted, Counted):
            call.need(_count_axis(call, wanted) == axis - y.rank and repeats == 1)
        else:
            call.need(sizes[axis] == -1 or (sizes[axis] == 0 and axis == x.axis))
    else:
        call.need(len(call.selections) == 1)
    if repeats == 1:
        return [Selected(y, axis, x.selection)]
    mask = t.tile(x.selection.mask.reshape(-1, 1), (1, repeats)).reshape(-1)
    return [Selected(y, axis, Selection(mask, x.selection.diagnostic))]


def expand(call: SelectionCall) -> Results:
    """Lower Expand or ConstantOfShape."""
    *given, wanted = call.inputs
    if isinstance(wanted, Counted):
        axis = _count_axis(call, wanted)
    else:
        axis = call.selected(0).axis - call.selected(0).dense.rank
        call.need(call.plain(1).integers("the shape")[::-1][-axis - 1 : -axis] in ([], [1]))
    for x in given:
        if isinstance(x, Selected):
            call.need(x.axis - x.dense.rank == axis)
        else:
            call.need(call.plain(0).rank < -axis or call.plain(0).shape[axis] == 1)
    return call.along(axis)


def _ranks(selection: Selection) -> Tensor:
    """Return each selected position's number among them. The others repeat a valid one."""
    return t.maximum(running_total(t.cast(selection.mask, np.int32), 0, t.add, 0) - 1, 0)


def range_(call: SelectionCall) -> Results:
    """Lower `range(count)`, which PyTorch uses to assign to a column of a selection."""
    start, step = call.plain(0), call.plain(2)
    call.need(start.item("start") == 0 and step.item("delta") == 1)
    ranks = t.cast(_ranks(call.selection), start.dtype)
    return [Selected(ranks, 0, call.selection, t.full(ranks.shape, OWN_ROW, start.dtype))]


def pad(call: SelectionCall) -> Results:
    x = call.only_first()
    pads = call.attributes["pads"] if call.opset < 11 else call.plain(1).integers("pads")
    axes = call.axes(3, x.dense) or range(x.dense.rank)
    call.need(
        not any(size for axis, size in zip([*axes] * 2, pads, strict=False) if axis == x.axis)
    )
    return call.along(x.axis)


def in_order(source: Tensor, axis: int, selection: Selection) -> Selected:
    """Hand the slices of `source` out to the selected positions, in order."""
    ranks = clamp_index(_ranks(selection), 0, source.shape[axis] - 1)
    return Selected(t.take(source, ranks, axis), axis, selection)


def slice_(call: SelectionCall) -> Results:
    """Lower a Slice of other axes, or the `[:count]` that PyTorch puts before a ScatterND."""
    call.need(call.opset >= 10)
    x, ends = call.inputs[0], call.inputs[2]
    data = x.dense if isinstance(x, Selected) else call.plain(0)
    starts = call.plain(1).integers("starts")
    axes = call.axes(3, data) or list(range(len(starts)))
    if not isinstance(ends, Counted):
        call.need(call.only_first().axis not in axes)
        return call.along(call.only_first().axis)
    has_steps = len(call.inputs) > 4 and call.inputs[4] is not None
    call.need(starts == [0] and not (has_steps and call.plain(4).integers("steps") != [1]))
    if isinstance(x, Selected):
        call.need([x.axis] == axes)
        return [x]
    return [in_order(data, axes[0], ends.selection)]


RULES: dict[str, Callable[[SelectionCall], Results]] = {
    **dict.fromkeys(("Shape", "Size"), shape),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), reshape),
    "Expand": expand,
    "Pad": pad,
    "Range": range_,
    "Slice": slice_,
    "Transpose": transpose,
}
# These apply where the data that a node reads is itself a shape.
COUNT_RULES: dict[str, Callable[[SelectionCall], Results]] = {
    **dict.fromkeys(("Cast", "Concat", "Gather", "Identity", "Reshape"), move_counts),
    **dict.fromkeys(("Slice", "Split", "Squeeze", "Unsqueeze", "Where"), move_counts),
    **dict.fromkeys(("Shape", "Size"), shape),
    "ConstantOfShape": expand,
    "Equal": compare_counts,
}
