"""Lowers the nodes that gather a selection, compute with it, and write it back or reduce it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import prod

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import NotConstant, Unsupported
from tosa_tools.frontend.lowerings.shape.scatter import scatter_elements, scatter_nd
from tosa_tools.frontend.selections import shapes
from tosa_tools.frontend.selections.call import Results, SelectionCall
from tosa_tools.frontend.selections.compaction import lower_with_new_selection
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.selections import OWN_ROW, Counted, NoStaticForm, Selected

# These could be undefined or infinite at positions that the model never computes.
_PARTIAL = frozenset(
    {"Acos", "Acosh", "Asin", "BitShift", "Cast", "Div", "Log", "Mod", "Pow", "Reciprocal", "Sqrt"}
)
_ELEMENTWISE = _PARTIAL.union(
    ("Abs", "Add", "And", "Asinh", "Atan", "Atanh", "Ceil", "Celu", "Clip", "Cos", "Cosh", "Elu"),
    ("Equal", "Erf", "Exp", "Floor", "Gelu", "Greater", "GreaterOrEqual", "HardSigmoid"),
    ("HardSwish", "Identity", "IsInf", "IsNaN", "LeakyRelu", "Less", "LessOrEqual", "Max", "Mean"),
    ("Min", "Mish", "Mul", "Neg", "Not", "Or", "PRelu", "Relu", "Round", "Selu", "Shrink"),
    ("Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sub", "Sum", "Swish", "Tan"),
    ("Tanh", "ThresholdedRelu", "Where", "Xor"),
)
_MOVING = ("Concat", "Expand", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_NEUTRAL = {"ReduceSum": 0, "ReduceL1": 0, "ReduceL2": 0, "ReduceSumSquare": 0, "ReduceProd": 1}


def _elementwise(call: SelectionCall) -> Results:
    axes = {x.axis - x.dense.rank for x in call.inputs if isinstance(x, Selected)}
    call.need(len(axes) == 1)
    axis, harmless = axes.pop(), {}
    for index, x in enumerate(call.inputs):
        if isinstance(x, Selected):
            may_fail = call.op_type in _PARTIAL or x.dense.dtype.kind in "iu"
            if may_fail and x.dense.data is None:
                harmless[index] = x.filled(1)
        elif x is not None:
            call.need(call.plain(index).rank < -axis or call.plain(index).shape[axis] == 1)
    return call.along(axis, harmless)


def _valid_indices(indices: Selected) -> Tensor:
    return indices.filled(0) if indices.dense.data is None else indices.dense


def _gather(call: SelectionCall) -> Results:
    if isinstance(x := call.inputs[0], Selected):
        axis = x.dense.axis(call.attributes.get("axis", 0))
        call.need(axis != call.only_first().axis)
        return call.along(x.axis if x.axis < axis else x.axis - x.dense.rank)
    indices, axis = call.selected(1), call.plain(0).axis(call.attributes.get("axis", 0))
    return call.along(axis + indices.axis, {1: _valid_indices(indices)})


def _gather_nd(call: SelectionCall) -> Results:
    indices = call.selected(1)
    call.need(len(call.selections) == 1 and not call.attributes.get("batch_dims"))
    call.need(indices.axis < indices.dense.rank - 1)
    return call.along(indices.axis, {1: _valid_indices(indices)})


def _gather_elements(call: SelectionCall) -> Results:
    if isinstance(data := call.inputs[0], Tensor):
        indices = call.selected(1)
        call.need(indices.axis == data.axis(call.attributes.get("axis", 0)))
        return call.along(indices.axis, {1: _valid_indices(indices)})
    x, indices = call.selected(0), call.selected(1)
    call.need(x.axis == indices.axis != x.dense.axis(call.attributes.get("axis", 0)))
    return call.along(x.axis, {1: _valid_indices(indices)})


def _cumulative(call: SelectionCall) -> Results:
    x = call.only_first()
    call.need(x.dense.axis(call.plain(1).item("the axis")) != x.axis)
    return call.along(x.axis, {0: x.filled(0)})


def _argmax(call: SelectionCall) -> Results:
    x = call.only_first()
    axis = x.dense.axis(call.attributes.get("axis", 0))
    call.need(axis != x.axis)
    return call.along(x.axis - (axis < x.axis and not call.attributes.get("keepdims", 1)))


def _along_other_axis(call: SelectionCall) -> Results:
    """Lower Concat, Split or a softmax, which work along one axis."""
    x = call.selected(0)
    axis = x.dense.axis(call.attributes.get("axis", 0 if call.op_type == "Split" else -1))
    if call.op_type == "Concat":
        call.need(all(call.selected(i).axis == x.axis for i in range(len(call.inputs))))
    else:
        call.only_first()
    call.need(axis != x.axis)
    return call.along(x.axis)


def _along_later_axes(call: SelectionCall) -> Results:
    """Lower a node that works on `axis` and all that follow it."""
    x = call.only_first()
    default = 1 if call.op_type.endswith("Softmax") else -1
    axis = x.dense.axis(call.attributes.get("axis", default))
    settings = [y for y in call.inputs[1:] if isinstance(y, Tensor)]
    call.need(axis > x.axis and all(y.rank <= x.dense.rank - axis for y in settings))
    return call.along(x.axis)


def _softmax(call: SelectionCall) -> Results:
    return _along_other_axis(call) if call.opset >= 13 else _along_later_axes(call)


def _product(call: SelectionCall) -> Results:
    x = call.only_first()
    call.need(x.axis < x.dense.rank - 1 and call.plain(1).rank <= 2)
    call.need(not call.attributes.get("transA"))
    call.need(all(prod(c.shape[:-1]) == 1 for c in call.inputs[2:] if isinstance(c, Tensor)))
    return call.along(x.axis)


def _reduce(call: SelectionCall) -> Results:
    x, keeps = call.only_first(), call.attributes.get("keepdims", 1)
    call.need(not call.attributes.get("noop_with_empty_axes"))
    axes = call.axes(1, x.dense) or range(x.dense.rank)
    if x.axis not in axes:
        return call.along(x.axis if keeps else x.axis - sum(axis < x.axis for axis in axes))
    call.need(x.dense.data is None)  # The positions themselves serve only as indices.
    if call.op_type == "ReduceMean":
        call.need(x.dense.is_float)
        share = t.mean(t.cast(x.selection.mask, np.float32), [0]).reshape()
        (mean,) = call.dense({0: t.cast(x.filled(0), np.float32)})
        return [t.cast(t.where(share > 0, mean / share, 0), x.dense.dtype)]
    call.need(x.dense.is_float or call.op_type in _NEUTRAL)
    fill = _NEUTRAL.get(call.op_type, np.inf if call.op_type == "ReduceMin" else -np.inf)
    return call.dense({0: x.filled(fill)})


def _scatter_within_rows(call: SelectionCall) -> Results:
    """Lower a ScatterND into a selection, where each update goes to its own slice."""
    x, indices, updates = (call.selected(index) for index in range(3))
    if indices.symbolic is None or call.op_type != "ScatterND":
        raise NoStaticForm(call.selection)
    tuples = indices.symbolic.known("the indices")
    call.need(updates.axis == indices.axis < tuples.ndim - 1 and x.axis < tuples.shape[-1])
    is_row = np.arange(tuples.shape[-1]) == x.axis
    call.need(((tuples == OWN_ROW) == is_row).all())
    rows = np.arange(x.selection.mask.size).reshape(indices.mask.shape)
    return call.along(x.axis, {1: t.constant(np.where(is_row, rows, tuples))})


def _scatter(call: SelectionCall) -> Results:
    if isinstance(call.inputs[0], Selected):
        return _scatter_within_rows(call)
    data, indices, updates = call.plain(0), call.selected(1), call.inputs[2]
    call.need(call.op_type != "ScatterND" or indices.axis < indices.dense.rank - 1)
    if not isinstance(updates, Selected):
        updates = shapes.in_order(call.plain(2), indices.axis, indices.selection)
    call.need(updates.axis == indices.axis)
    shape = updates.dense.shape
    if call.attributes.get("reduction") == "add":
        return call.dense({1: _valid_indices(indices), 2: updates.filled(0)})

    def spread(marks: Tensor) -> Tensor:
        """Scatter one mark for each update into zeros of the data's shape."""
        zeros, marks = t.full(data.shape, 0, marks.dtype), t.broadcast_to(marks, shape)
        if call.op_type == "ScatterND":
            return scatter_nd(zeros, indices.dense, marks)
        return scatter_elements(zeros, indices.dense, marks, axis=call.attributes.get("axis", 0))

    # A position that is not selected must not overwrite one that is.
    call.need(indices.dense.data is not None)
    call.need(spread(t.constant(True)).known("the indices").sum() == prod(shape))
    return [t.where(spread(updates.mask), call.dense({2: updates.dense})[0], data)]


_RULES: dict[str, Callable[[SelectionCall], Results]] = {
    **shapes.RULES,
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys((*_NEUTRAL, "ReduceMax", "ReduceMean", "ReduceMin"), _reduce),
    **dict.fromkeys(("Concat", "Split"), _along_other_axis),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _along_later_axes),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax),
    **dict.fromkeys(("Gemm", "MatMul"), _product),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), _scatter),
    **dict.fromkeys(("ArgMax", "ArgMin"), _argmax),
    "CumSum": _cumulative,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
}


def _with_symbolic(call: SelectionCall, rule: Callable[[SelectionCall], Results]) -> Results:
    """Apply the rule. If it only moves indices, move their symbolic form too."""
    results = rule(call)
    has_symbolic = any(isinstance(x, Selected) and x.symbolic is not None for x in call.inputs)
    if not has_symbolic or call.op_type not in _MOVING:
        return results
    inputs = [
        replace(x, dense=x.symbolic) if isinstance(x, Selected) and x.symbolic is not None else x
        for x in call.inputs
    ]
    (result,), (twin,) = results, rule(replace(call, inputs=inputs))
    assert isinstance(result, Selected) and isinstance(twin, Selected)
    is_kept = twin.dense.data is not None and result.selection.mask.size == call.selection.mask.size
    return [replace(result, symbolic=twin.dense if is_kept else None)]


def lower_on_selection(call: SelectionCall) -> Results:
    """Lower a node that reads a selection or its count, or raise NoStaticForm."""
    with suppress(NotConstant):
        if call.opset >= 9 and (results := lower_with_new_selection(call)) is not None:
            return results
    data = call.inputs if call.op_type in ("Concat", "Where") else call.inputs[:1]
    on_counts = any(isinstance(x, Counted) for x in data)
    rule = (shapes.COUNT_RULES if on_counts else _RULES).get(call.op_type)
    if rule is None or call.opset < 9:
        raise NoStaticForm(call.selection)
    call.need(all(call.selection.same_as(other) for other in call.selections))
    try:
        return _with_symbolic(call, rule)
    except Unsupported:  # With the true length, the node may well be sound.
        raise NoStaticForm(call.selection) from None
