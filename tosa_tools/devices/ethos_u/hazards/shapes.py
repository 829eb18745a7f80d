"""Finds the operators that Vela lowers with the wrong shape for one of their tensors."""

from collections.abc import Iterator

from tosa_tools.devices.ethos_u.dataflow import same_axes
from tosa_tools.devices.ethos_u.fusion import Fusion, Operation
from tosa_tools.devices.ethos_u.hazards.hazard import Hazard, Remedy
from tosa_tools.devices.ethos_u.scaling import BINARY


def shape_hazards(fusion: Fusion, operation: Operation) -> Iterator[Hazard]:
    """Report operators whose lowering reads a tensor's own shape, which any RESHAPE overwrites."""
    operator, kind, y = operation.operator, operation.kind, operation.operator.output
    reason = f"lowers this {kind} with the shape that a RESHAPE gives to one of its tensors"
    affected = 3 if kind == "SELECT" else 0
    if kind == "REDUCE_MIN" and not fusion.npu.is_u85:
        affected = 1
        if fusion.flow.is_reshaped(y):
            yield Hazard(operator, reason, Remedy.COPY_RESULT)
    elif kind in BINARY and not fusion.npu.is_u85:
        a, b = operator.inputs[:2]
        affected = int(y.shape not in (a.shape, b.shape))  # Vela broadcasts the first by an ADD.
        if a.size == 1 < b.size and y.rank > 4:
            reason = f"mixes up the operands of a {kind} of rank {y.rank}, if the first is a scalar"
            yield Hazard(operator, reason, Remedy.LOWER_RANK)
    for at, x in enumerate(operation.inputs[:affected]):
        is_stale = not same_axes(operator.inputs[at].shape, x.value.shape)
        if is_stale or fusion.flow.is_reshaped(x.value):
            yield Hazard(operator, reason, operand=at)
