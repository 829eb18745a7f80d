"""Rewrites data movement that an NPU lacks, or has only along some axes."""

import numpy as np

from tosa_tools.devices.ethos_u.legalize.movement import (
    cut,
    join,
    known,
    slices_needed,
    spans,
    take,
)
from tosa_tools.devices.ethos_u.npus import MAX_LOOKUPS, Npu
from tosa_tools.ir.budget import check_allocation
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.shapes import sizes_around
from tosa_tools.spec.types import Array, DType

_MOST_SLICES = 2048  # Each is an operator of its own, in the file and on the NPU.


def _pick_rows(editor: Editor, sources: list[Value], indices: Array) -> Value | None:
    """Gather rows from the concatenated sources by slicing, or return None if it takes too many."""
    batch, _, width = sources[0].shape
    count = sum(source.shape[1] for source in sources)
    is_shared = (indices == indices[0]).all()
    flat = indices[0] if is_shared else indices + np.arange(batch)[:, None] * count
    picked = flat.ravel().tolist()
    if slices_needed(picked) > _MOST_SLICES:
        return None
    shape = (batch, count, width) if is_shared else (1, batch * count, width)
    values = editor.reshape(join(editor, sources, 1), shape)
    return editor.reshape(take(editor, values, 1, picked), (*indices.shape, width))


def slice_lookup(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Rewrite a GATHER or SCATTER at constant indices as slices, if the NPU lacks the operator."""
    if operator.kind not in ("GATHER", "SCATTER") or npu.takes(operator.kind, DType.INT8):
        return None
    values, indices = operator.inputs[0], known(operator.inputs[1])
    batch, count, _ = values.shape
    if indices is None or indices.min() < 0 or indices.max() >= count:
        return None
    if operator.kind == "GATHER":
        return _pick_rows(editor, [values], indices)
    check_allocation((batch, count), indices.itemsize)
    sources = np.tile(np.arange(count), (batch, 1))
    np.put_along_axis(sources, indices, count + np.arange(indices.shape[1]), 1)
    return _pick_rows(editor, [values, operator.inputs[2]], sources)


def split_lookup(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Split a GATHER or SCATTER that has more indices than one transfer of the NPU."""
    if operator.kind not in ("GATHER", "SCATTER") or not npu.takes(operator.kind, DType.INT8):
        return None
    if max(operator.inputs[1].shape) <= MAX_LOOKUPS:
        return None

    def in_parts(operands: list[Value], axis: int) -> list[list[Value]]:
        parts = spans(operands[0].shape[axis], MAX_LOOKUPS)
        return [[cut(editor, x, axis, *span) for x in operands] for span in parts]

    batches = []
    for values, *by_index in in_parts(operator.inputs, 0):
        parts = in_parts(by_index, 1)
        if operator.kind == "GATHER":
            values = join(editor, [editor.copy(operator, values, *part) for part in parts], 1)
        else:
            for part in parts:
                values = editor.copy(operator, values, *part)
        batches.append(values)
    return join(editor, batches, 0)


def reverse_by_slices(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Rewrite a REVERSE of a type that the NPU cannot reverse, as one slice for each element."""
    if operator.kind != "REVERSE" or (x := operator.inputs[0]).dtype is not DType.INT32:
        return None
    size = x.shape[axis := operator.attributes["axis"]]
    if npu.takes("REVERSE", x.dtype) or size > _MOST_SLICES:
        return None
    return join(editor, [cut(editor, x, axis, at, 1) for at in reversed(range(size))], axis)


def move_axis_to_supported_place(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Rearrange the input of a REVERSE or ARGMAX so that the NPU supports its axis.

    REVERSE gets another axis after its own. ARGMAX gets a matrix, with its axis last.
    """
    if operator.kind not in ("REVERSE", "ARGMAX"):
        return None
    x, axis = operator.inputs[0], operator.attributes["axis"]
    outer, size, inner = shape = sizes_around(x.shape, axis)
    if operator.kind == "REVERSE" and not npu.takes_reverse(x.shape, axis):
        result = editor.copy(operator, editor.reshape(x, shape), axis=1)
    elif operator.kind == "ARGMAX" and not npu.takes_argmax(x.shape, axis):
        rows = editor.transpose(editor.reshape(x, shape), (0, 2, 1))
        result = editor.copy(operator, editor.reshape(rows, (outer * inner, size)), axis=1)
    else:
        return None
    return editor.reshape(result, operator.output.shape)


def split_transpose(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    """Split a TRANSPOSE that is too large for the NPU into smaller ones."""
    if operator.kind != "TRANSPOSE":
        return None
    x, perm = operator.inputs[0], operator.attributes["perms"]
    widest = DType.INT32 if x.dtype.is_float else x.dtype

    def transposed(part: Value) -> Value:
        if npu.takes_transpose(part.shape, perm, widest):
            return editor.transpose(part, perm)
        size = max(part.shape)
        axis, half = part.shape.index(size), size // 2
        halves = cut(editor, part, axis, 0, half), cut(editor, part, axis, half, size - half)
        return join(editor, [*map(transposed, halves)], perm.index(axis))

    return None if npu.takes_transpose(x.shape, perm, widest) else transposed(x)
