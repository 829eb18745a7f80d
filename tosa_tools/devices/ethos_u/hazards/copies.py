"""Finds the copies of INT32 tensors that are too deep for the U55, which copies them as INT16."""

from collections.abc import Iterator
from math import prod

from tosa_tools.devices.ethos_u.dataflow import Dataflow, is_reshape, root
from tosa_tools.devices.ethos_u.hazards.hazard import Hazard, Remedy
from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.types import DType


def copy_hazards(npu: Npu, flow: Dataflow, block: Block) -> Iterator[Hazard]:
    if (most := npu.int32_copy_depth) is None:
        return
    reason = f"copies only the first {most} elements along the last axis of an INT32 tensor"
    users = block.users()
    for operator in block.operators:
        if len(operator.outputs) != 1 or operator.output.dtype is not DType.INT32:
            continue
        if not is_reshape(operator):
            if max(_copied_depths(operator), default=0) > most:
                yield Hazard(operator, reason, Remedy.SPLIT_COPY)
        elif flow.greatest_depth(x := operator.inputs[0]) > most:
            is_shared = len(users[x]) > 1 or x in block.outputs
            if is_shared or (not _is_computed(root(x)) and flow.is_output(x)):
                yield Hazard(operator, reason)


def _is_computed(value: Value) -> bool:
    return value.producer is not None and value.data is None


def _copied_depths(operator: Operator) -> Iterator[int]:
    """Yield the length of the last axis of each copy that Vela may lower the operator to."""
    shape = operator.output.shape
    if operator.kind == "SLICE":
        yield shape[-1]
    elif operator.kind in ("CONCAT", "TILE", "PAD"):
        yield from (x.shape[-1] for x in operator.data_inputs)
    if operator.kind == "PAD":
        is_flattened = len(shape) > 4 or prod(shape[:-3]) > 1
        for axis, amounts in enumerate(operator.setting(1).reshape(-1, 2).tolist()):
            if is_flattened and any(amounts):
                yield prod(shape[axis + 1 :])
            elif any(amounts):
                yield max(amounts) if axis == len(shape) - 1 else shape[-1]
