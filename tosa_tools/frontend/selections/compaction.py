"""Moves the selected slices to the front, for an output or a node that needs their true places."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.containers import Item
from tosa_tools.frontend.lowerings.math.cumulative import running_total
from tosa_tools.frontend.lowerings.shape.indices import clamp_index
from tosa_tools.frontend.selections.call import Results, SelectionCall
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.selections import Counted, Selected, Selection

_ORDERS = WeakKeyDictionary[Selection, tuple[Tensor, Selection]]()


def _order(selection: Selection) -> tuple[Tensor, Selection]:
    """Return the positions with the selected ones first, and the selection of those."""
    if selection not in _ORDERS:
        mask, places = selection.mask, t.positions(size := selection.mask.size)
        totals = running_total(t.cast(mask, np.int32), 0, t.add, 0)
        count = t.slice_axis(totals, 0, size - 1, size)
        moved = clamp_index(t.where(mask, totals - 1, count + places - totals), 0, size - 1)
        column = places.reshape(1, -1, 1)
        order = t.scatter_rows(column, moved.reshape(1, -1), column).reshape(-1)
        in_front = Selection(places < count, selection.diagnostic, count)
        _ORDERS[selection] = clamp_index(order, 0, size - 1), in_front
    return _ORDERS[selection]


def compacted(x: Selected) -> Selected:
    if x.selection.count is not None:
        return x
    order, selection = _order(x.selection)
    return Selected(t.take(x.dense, order, x.axis), x.axis, selection)


def count_of(selection: Selection) -> Tensor:
    if selection.count is not None:
        return selection.count
    return t.reduce("SUM", t.cast(selection.mask, np.int32), [0])


def with_count(x: Counted) -> Tensor:
    return t.where(x.is_count, t.cast(count_of(x.selection), x.dense.dtype).reshape(), x.dense)


def _suppress(call: SelectionCall) -> Results | None:
    """Lower a NonMaxSuppression of the boxes that passed a threshold."""
    boxes, scores = compacted(call.selected(0)), compacted(call.selected(1))
    call.need(call.selections[0].same_as(call.selections[1]) and len(call.selections) == 2)
    call.need((boxes.axis, scores.axis) == (1, 2))
    lowest = float(np.finfo(np.float32).min)
    settings: list[Item | None] = [*call.inputs[2:], None, None, None][:3]
    settings[2] = settings[2] if settings[2] is not None else t.constant(lowest, np.float32)
    return call.lower([boxes.dense, scores.filled(lowest), *settings])


def _gather(call: SelectionCall) -> Results | None:
    """Lower a Gather from a selection, at places that count among its slices."""
    x, indices = call.inputs
    if not (isinstance(x, Selected) and isinstance(indices, Selected)):
        return None
    places = indices.dense.source
    call.need(x.dense.axis(call.attributes.get("axis", 0)) == x.axis)
    call.need(places and t.facts().any_input[places].low >= 0)
    from_dense = replace(call, inputs=[compacted(x).dense, indices])
    return from_dense.along(x.axis + indices.axis, {1: indices.filled(0)})


def _concat(call: SelectionCall) -> Results | None:
    """Join selections end to end, as the detections of each class are."""
    if (
        not isinstance(x := call.inputs[0], Selected)
        or x.dense.axis(call.attributes["axis"]) != x.axis
    ):
        return None
    parts = [call.selected(index) for index in range(len(call.inputs))]
    call.need(all(part.axis == x.axis for part in parts))
    mask = t.concat([part.selection.mask for part in parts], 0)
    return [Selected(call.dense()[0], x.axis, Selection(mask, x.selection.diagnostic))]


def _first(call: SelectionCall) -> Results | None:
    """Lower `selected[:n]`, with which a detector keeps its best boxes."""
    if not isinstance(x := call.inputs[0], Selected) or len(call.selections) > 1 or call.opset < 10:
        return None
    if (call.axes(3, x.dense) or [0]) != [x.axis] or call.plain(1).size != 1:
        return None
    has_steps = len(call.inputs) > 4 and call.inputs[4] is not None
    call.need(
        call.plain(1).item("starts") == 0 and not (has_steps and call.plain(4).item("steps") != 1)
    )
    call.need((end := call.plain(2).item("ends")) > 0)
    kept = _first_of((x := compacted(x)).selection, end)
    return [Selected(t.slice_axis(x.dense, x.axis, 0, kept.mask.size), x.axis, kept)]


def _first_of(selection: Selection, most: int) -> Selection:
    """Select as many slices at the start as it does anywhere, but no more than `most`."""
    count = t.minimum(count_of(selection), most := min(most, selection.mask.size))
    return Selection(t.positions(most) < count, selection.diagnostic, count)


def _fewest(call: SelectionCall) -> Results | None:
    """Lower `min(len(selected), n)`."""
    counts = [x for x in call.inputs if isinstance(x, Counted)]
    if len(counts) != 1 or len(call.inputs) != 2:
        return None
    (x,), limit = counts, call.plain(call.inputs[0] is counts[0])
    call.need(x.dense.size == limit.size == 1 and (most := limit.item("the limit")) > 0)
    (dense,) = call.dense()
    return [Counted(dense, np.ones(dense.shape, bool), _first_of(x.selection, most))]


def _sort(call: SelectionCall) -> Results | None:
    """Lower a TopK whose k is a count. A detector sorts its boxes like that."""
    x, k = call.inputs[0], call.inputs[-1]
    if not (isinstance(x, Selected) and isinstance(k, Counted) and x.dense.is_float):
        return None
    call.need(x.dense.axis(call.attributes.get("axis", -1)) == x.axis and k.is_count.all())
    call.need(k.selection.mask.size <= x.selection.mask.size)
    last = -np.inf if call.attributes.get("largest", 1) else np.inf
    kept = (
        k.selection
        if k.selection.count is not None
        else _first_of(k.selection, k.selection.mask.size)
    )
    return [Selected(y, x.axis, kept) for y in call.dense({0: compacted(x).filled(last)})]


_RULES = {
    "Concat": _concat,
    "Gather": _gather,
    "Min": _fewest,
    "NonMaxSuppression": _suppress,
    "Slice": _first,
    "TopK": _sort,
}


def lower_with_new_selection(call: SelectionCall) -> Results | None:
    """Lower a node whose result has another length than its input. Return None for any other."""
    return rule(call) if (rule := _RULES.get(call.op_type)) else None
