"""Finds the graph outputs and unsigned tensors that Vela gets wrong if they are read again."""

from collections.abc import Iterator

from tosa_tools.devices.ethos_u.dataflow import Dataflow, Use, is_reshape, root, same_axes
from tosa_tools.devices.ethos_u.hazards.hazard import Hazard, Remedy
from tosa_tools.devices.ethos_u.hazards.padding import has_run_time_weights, pad_of_zeros
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.types import DType

_FUSED = ("TRANSPOSE", "REVERSE", "CLAMP", "TABLE")  # Vela may run these as part of the producer.


def output_hazards(flow: Dataflow, block: Block) -> Iterator[Hazard]:
    for value in block.outputs:
        if value.producer and (reason := _why_lost(flow, value)):
            yield Hazard(value.producer, reason, Remedy.COPY_OUTPUT)
    for operator in block.operators:
        if len(operator.outputs) == 1 and operator.inputs:
            yield from _unsigned_hazards(flow, operator)


def _is_unsigned(value: Value) -> bool:
    rescale = root(value).made_by("RESCALE")
    return bool(rescale and rescale.attributes["output_unsigned"])


def _is_transposed(use: Use) -> bool:
    """Return whether the operand goes into a TRANSPOSE, which may be one that Vela adds."""
    operator = use.operator
    if operator.kind == "REDUCE_SUM":
        return bool(operator.attributes["axis"] < use.value.rank - 1)
    is_matrix = operator.kind == "MATMUL" and use.operand == 1
    return operator.kind == "TRANSPOSE" or is_matrix or has_run_time_weights(operator)


def _why_lost(flow: Dataflow, output: Value) -> str | None:
    readers = [use.operator for use in flow.uses(output)]
    if not readers or _is_unsigned(output):
        return None
    if output.dtype is DType.BOOL:
        return "stores true as 1 in a BOOL output, while its other readers expect all bits set"
    if any(
        pad_of_zeros(reader, reader.inputs[0]) and root(reader.inputs[0]) is root(output)
        for reader in readers
    ):
        return "folds a PAD into a convolution, and then never writes the output that it gives"
    is_shuffled = output.made_by("RESHAPE") or root(output).made_by("TRANSPOSE")
    if is_shuffled and any(map(_is_transposed, flow.uses(output))):
        return "merges this into a TRANSPOSE after it, and then never writes its output"
    return None


def _unsigned_hazards(flow: Dataflow, operator: Operator) -> Iterator[Hazard]:
    x, kind = operator.inputs[0], operator.kind
    if kind == "RESCALE" and operator.attributes["input_unsigned"] and flow.is_reshaped(x):
        yield Hazard(operator, "reads this unsigned tensor in the shape that a RESHAPE gives it")
    if not _is_unsigned(x):
        return
    if is_reshape(operator) and not same_axes(x.shape, operator.output.shape):
        reason = f"writes an unsigned tensor in the shape that this {kind} gives it"
        yield Hazard(operator, reason, Remedy.RESCALE_LAST)
    elif kind in _FUSED and not is_reshape(operator):
        reason = f"fuses this {kind} into a RESCALE to an unsigned type, and clamps as if signed"
        yield Hazard(operator, reason, Remedy.RESCALE_LAST)
