"""Finds the tensors and the tables that Vela reserves too little memory for."""

from collections.abc import Iterator
from math import prod

import numpy as np

from tosa_tools.devices.ethos_u.fusion import Fusion, Operation
from tosa_tools.devices.ethos_u.hazards.hazard import Hazard, Remedy
from tosa_tools.devices.ethos_u.hazards.padding import has_depth_multiplier, is_divided_afterwards
from tosa_tools.devices.ethos_u.hazards.windows import REDUCTIONS, is_reshaped_late
from tosa_tools.devices.ethos_u.npus import BRICK, Npu
from tosa_tools.devices.ethos_u.scaling import ELEMENTWISE
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.shapes import sizes_around, with_size
from tosa_tools.spec.types import DType, Shape

_LONGEST_CHAIN = (
    4  # The U85 runs this many operations as one, if all but the first are elementwise.
)


def _regrouped(npu: Npu, operator: Operator, shape: Shape) -> Shape | None:
    """Return the three axes that Vela gives an operator's tensor of this shape, if it does."""
    if operator.kind == "REVERSE":
        is_regrouped = len(shape) > 4 or prod(shape[:-3]) > 1
    elif operator.kind == "REDUCE_SUM":
        is_regrouped = operator.attributes["axis"] < len(shape) - 1
    else:
        is_regrouped = operator.kind in REDUCTIONS and is_reshaped_late(npu, operator)
        if operator.kind == "ARGMAX":  # The U55's is a convolution, in the tensor's own shape.
            is_regrouped = npu.argmax_length is None
    return sizes_around(shape, operator.attributes["axis"]) if is_regrouped else None


def _written_shape(npu: Npu, operator: Operator) -> Shape:
    shape = operator.output.shape
    if operator.kind == "ARGMAX":
        shape = with_size(operator.inputs[0].shape, operator.attributes["axis"], 1)
    regrouped = _regrouped(npu, operator, shape)
    if regrouped and operator.kind == "REDUCE_SUM":  # It is transposed, to sum the last axis.
        return regrouped[0], regrouped[2], 1
    return regrouped or (1, 1, *shape)


def _padding_ratio(shape: Shape) -> float:
    return (shape[-1] + -shape[-1] % BRICK) / shape[-1]


def allocation_hazards(fusion: Fusion, operation: Operation) -> Iterator[Hazard]:
    """Report a tensor that is written in another shape than its memory is sized for."""
    npu, operator = fusion.npu, operation.operator
    x = operator.inputs[0]
    if npu.padded_average is None and is_divided_afterwards(operator) and x.shape[0] > 1:
        reason = "reserves the memory of one image for the sums of this AVG_POOL2D's whole batch"
        yield Hazard(operator, reason, Remedy.SPLIT_BATCH)
    read = _regrouped(npu, operator, x.shape)
    if read is None or _padding_ratio(read) <= _padding_ratio(x.shape):
        return
    for writer in _possible_writers(fusion, operation.inputs[0].value):
        if _written_shape(npu, writer.operator)[-2:] == read[-2:]:
            reason = (
                f"reserves too little memory between the {writer.kind} and this {operator.kind}"
            )
            yield Hazard(operator, reason, Remedy.RESHAPE_AROUND_AXIS)


def _possible_writers(fusion: Fusion, value: Value) -> Iterator[Operation]:
    """Yield the operation that writes a tensor, and those that Vela may yet fuse it into."""
    while writer := fusion.writer(value):
        yield writer
        value = writer.inputs[0].value
        if writer.kind not in ("RESCALE", "SLICE") or value.size != writer.output.value.size:
            return


def table_hazards(fusion: Fusion, table: Operation) -> Iterator[Hazard]:
    if table.kind == "TABLE" and fusion.npu.is_u85:
        yield from _chained_tables(fusion, table)
    elif table.kind == "TABLE" and not fusion.npu.keeps_tables:
        yield from _table_in_transpose(fusion, table)
        yield from _lost_table(fusion, table)


def _table_in_transpose(fusion: Fusion, table: Operation) -> Iterator[Hazard]:
    """Report a TABLE that the U55 runs as part of a transpose, which leaves it no memory."""
    x = table.operator.inputs[0]
    source = fusion.writer(x) if x.dtype is DType.INT8 and fusion.flow.sole_use(x) else None
    reason = "fuses this TABLE into a transpose, where an NPU of 32 or 64 MACs has no room for it"
    if source and source.kind == "TRANSPOSE":
        yield Hazard(table.operator, reason, Remedy.REORDER_LAST)
    elif source and has_depth_multiplier(source.operator):
        yield Hazard(table.operator, reason)


def _lost_table(fusion: Fusion, table: Operation) -> Iterator[Hazard]:
    """Report a TABLE that Vela takes to be loaded still, after a transpose or a MATMUL.

    Any other operation makes it load the table again, so a copy of the first result is enough.
    """
    sources, entries = [table.inputs[0].value], table.operator.setting(1)
    for value in sources:
        if (writer := fusion.writer(value)) is None:
            continue
        is_same = writer.kind == "TABLE" and np.array_equal(writer.operator.setting(1), entries)
        if writer.kind in ("TRANSPOSE", "MATMUL", "REDUCE_SUM"):  # A sum may need a transpose.
            sources += {x.value: None for x in writer.inputs if x.value not in sources}
        elif is_same and value is not sources[0]:
            reason = "uses this TABLE again, after an NPU of 32 or 64 MACs has overwritten it"
            yield Hazard(writer.last, reason, Remedy.COPY_RESULT)


def _chained_tables(fusion: Fusion, table: Operation) -> Iterator[Hazard]:
    """Report a TABLE that the U85 may run in one chain with another, if either fills its memory."""
    for earlier in _tables_in_chain(fusion, table.inputs[0].value):
        first, second = (each.operator.setting(1) for each in (earlier, table))
        if np.int16 in (first.dtype, second.dtype) and not np.array_equal(first, second):
            reason = "chains this TABLE to an earlier one, which then reads this one's entries"
            yield Hazard(table.operator, reason)


def _tables_in_chain(fusion: Fusion, end: Value) -> Iterator[Operation]:
    """Yield the TABLEs from which a short run of elementwise operations leads to a tensor."""
    pending = [(end, _LONGEST_CHAIN - 1, True)]
    for value, room, is_activated in pending:
        writer = fusion.writer(value) if fusion.sole_reader(value) else None
        if writer is None:
            continue
        if writer.kind in ("TABLE", "CLAMP"):
            if is_activated:  # Two activations in a row end a chain.
                continue
            if writer.kind == "TABLE":
                yield writer
            pending.append((writer.inputs[0].value, room, True))
        elif writer.kind == "RESCALE":  # Vela may yet fuse it.
            pending.append((writer.inputs[0].value, room, is_activated))
        elif room and writer.kind in (*ELEMENTWISE, "CAST", "NEGATE", "SELECT"):
            pending += [(x.value, room - 1, False) for x in writer.inputs]
