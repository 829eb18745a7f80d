"""Finds the operators that Vela gets wrong when they work on a window of a larger tensor.

Vela makes the consumers of a SLICE read such a window, and the producers of a CONCAT's or a PAD's
operands write one.
"""

from collections.abc import Iterator
from math import prod

from tosa_tools.devices.ethos_u.dataflow import root, same_layout
from tosa_tools.devices.ethos_u.fusion import Fusion, Operation
from tosa_tools.devices.ethos_u.hazards.hazard import Hazard, Remedy
from tosa_tools.devices.ethos_u.hazards.padding import (
    has_depth_multiplier,
    has_run_time_weights,
    is_divided_afterwards,
    is_split,
    pad_of_zeros,
    pads_by_copying,
)
from tosa_tools.devices.ethos_u.npus import FILTERS, MAX_AXIS, Npu
from tosa_tools.devices.ethos_u.scaling import BINARY, ELEMENTWISE
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.shapes import sizes_around
from tosa_tools.spec.types import Shape

_WINDOWED = (*FILTERS, "MAX_POOL2D", "AVG_POOL2D")
REDUCTIONS = ("ARGMAX", *(f"REDUCE_{name}" for name in ("SUM", "MAX", "MIN", "ANY", "ALL")))
# Vela copies for these, or lowers them to copies.
_WITHOUT_WINDOWS = ("TRANSPOSE", "SLICE", "GATHER", "SCATTER", "COND_IF", "WHILE_LOOP")


def window_hazards(fusion: Fusion, operation: Operation) -> Iterator[Hazard]:
    npu, operator = fusion.npu, operation.operator
    for at, x in enumerate(operation.inputs):
        pad = None if at else pad_of_zeros(operator, x.value)
        cut = root(pad.inputs[0] if pad else x.value).made_by("SLICE")
        shape = (pad or operator).inputs[at].shape
        if cut and _misreads(npu, operator, shape, cut, at, is_padded=pad is not None):
            reason = f"folds this SLICE wrongly into the {operator.kind} after it"
            yield Hazard(cut, reason, Remedy.COPY_RESULT)
    if _miswrites(npu, operator) and (join := joined_by(fusion, operation)):
        reason = f"makes this {operator.kind} write to the wrong part of the next {join.kind}"
        yield Hazard(operation.last, reason, Remedy.COPY_RESULT)


def joined_by(fusion: Fusion, operation: Operation) -> Operator | None:
    """Return the reader into whose larger tensor Vela may make an operation write."""
    reader, at = fusion.sole_reader(operation.output.value) or (None, 0)
    if reader is None or operation.operator.has(Trait.MOVEMENT):
        return None
    join, shape = reader.operator, reader.operator.inputs[at].shape
    is_larger = join.kind in ("CONCAT", "PAD") and join.output.size > prod(shape)
    if not (is_larger or (at == 0 and pads_by_copying(join))):
        return None
    is_elementwise = operation.kind in (*ELEMENTWISE, "CAST", "NEGATE", "SELECT", "TABLE")
    if prod(shape[:-3]) > 1 and not (is_elementwise or operation.kind in REDUCTIONS):
        return None
    is_reshaped = operation.kind in (*REDUCTIONS, "MATMUL", "CONV3D")  # Vela gives it other axes.
    return join if is_reshaped or shape == operation.operator.output.shape else None


def is_reshaped_late(npu: Npu, reduction: Operator) -> bool:
    """Return whether Vela's scheduler reshapes a reduction, and so forgets its windows."""
    x, axis = reduction.inputs[0], reduction.attributes["axis"]
    if max(sizes_around(x.shape, axis)) > MAX_AXIS:
        return True
    if reduction.kind in ("REDUCE_SUM", "ARGMAX"):
        return False
    native = (-3, -2) if npu.is_u85 else (-2,)
    return axis - x.rank not in native or prod(x.shape[:-3]) > 1


def _reduction_misreads(npu: Npu, reduction: Operator, whole: Shape) -> bool:
    """Return whether a reduction loses its window, or counts its axis in the wrong tensor."""
    shape, axis = reduction.inputs[0].shape, reduction.attributes["axis"]
    if reduction.kind == "ARGMAX":
        is_native = npu.argmax_length is None and same_layout(sizes_around(shape, axis), shape)
        return is_native and (len(whole) != 3 or shape[axis] > MAX_AXIS // 2)
    if reduction.kind == "REDUCE_SUM":
        if axis < len(shape) - 1 or prod(shape[:-3]) > 1:
            return False
        return len(whole) != min(len(shape), 3) or shape[axis] > MAX_AXIS
    if reduction.kind == "REDUCE_MIN" and not npu.is_u85:
        return False
    return len(whole) != len(shape) or is_reshaped_late(npu, reduction)


def _misreads(
    npu: Npu, operator: Operator, shape: Shape, cut: Operator, at: int, *, is_padded: bool
) -> bool:
    """Return whether an operand of this shape is read wrongly, as the window that `cut` takes."""
    kind, whole = operator.kind, cut.inputs[0].shape
    if kind in _WITHOUT_WINDOWS or not same_layout(shape, cut.output.shape):
        return False
    if len(shape) != len(whole) and max(len(shape), len(whole)) > 4:
        return True
    if kind in REDUCTIONS:
        return _reduction_misreads(npu, operator, whole)
    if kind == "CONV3D":
        return True
    if kind in _WINDOWED:
        is_padded |= any(operator.attributes.get("pad", (1,)))
        is_dilated = max(operator.attributes.get("dilation", (1,))) > 1
        is_moved = is_dilated and any(cut.setting(1)[-3:-1])
        return has_run_time_weights(operator) or (is_split(operator) and (is_padded or is_moved))
    return at == 0 and kind in ("MATMUL", "RESIZE") and not npu.is_u85


def _miswrites(npu: Npu, operator: Operator) -> bool:
    if operator.kind in REDUCTIONS:
        is_emulated = operator.kind == "REDUCE_MIN" and not npu.is_u85
        return not is_emulated and is_reshaped_late(npu, operator)
    if operator.kind in ELEMENTWISE:  # The U85 chains it to the operation before it.
        return operator.kind not in BINARY and npu.is_u85
    if operator.kind == "MATMUL":
        return not npu.is_u85
    if operator.kind in ("CONV3D", "TRANSPOSE_CONV2D") or is_divided_afterwards(operator):
        return True
    return has_depth_multiplier(operator) or has_run_time_weights(operator)
