"""Finds the operators that may read a block before the operation ahead of them has written it.

Vela works out how far two operations may overlap, from the boxes that they write and read. These
are the patterns that it gets wrong whatever the schedule. `tosa-compile` mends the others.
"""

from collections.abc import Iterator

from tosa_tools.devices.ethos_u.dataflow import is_reshape, root, same_layout
from tosa_tools.devices.ethos_u.fusion import Fusion, Operation
from tosa_tools.devices.ethos_u.hazards.hazard import Hazard, Remedy
from tosa_tools.devices.ethos_u.hazards.padding import SLIDING, is_split, kernel_spans
from tosa_tools.devices.ethos_u.npus import effective_stride
from tosa_tools.devices.ethos_u.scaling import BINARY
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.types import DType

_TOO_SOON = "may start {} before its input is written, because it {}"


def race_hazards(fusion: Fusion, operation: Operation) -> Iterator[Hazard]:
    if operation.kind in SLIDING:
        yield from _skipped_input(fusion, operation)
    elif operation.kind in BINARY and not fusion.npu.is_u85:
        yield from _two_windows(operation)
    elif operation.kind in ("TABLE", "CLAMP"):
        yield from _activation_after_reordering(fusion, operation)


def _is_computed(value: Value) -> bool:
    return value.producer is not None and value.data is None


def _window_of(value: Value) -> tuple[Value, Operator | None]:
    """Return the tensor that an operand is read from, and the SLICE that Vela folds in, if any."""
    cut = root(value).made_by("SLICE")
    if cut and same_layout(value.shape, cut.output.shape):
        return root(cut.inputs[0]), cut
    return root(value), None


def _skipped_input(fusion: Fusion, operation: Operation) -> Iterator[Hazard]:
    """Report a stride above the kernel, in an operation that is sure to follow its producer."""
    operator = operation.operator
    strides = effective_stride(operator.attributes["stride"], operator.output.shape)
    if all(stride <= span for stride, span in zip(strides, kernel_spans(operator), strict=True)):
        return
    source, _ = _window_of(operation.inputs[0].value)
    if _is_computed(source) and len(fusion.flow.uses(source)) == 1 and not is_split(operator):
        reason = _TOO_SOON.format(f"this {operator.kind}", "misjudges a stride above the kernel")
        yield Hazard(operator, reason, Remedy.COVER_STRIDE)


def _two_windows(operation: Operation) -> Iterator[Hazard]:
    """Report two windows of one result, unless they are alike and the second lies no earlier."""
    a, b = (x.value for x in operation.inputs[:2])
    (source, first), (other, second) = _window_of(a), _window_of(b)
    cuts = [cut for cut in (first, second) if cut]
    if source is not other or not _is_computed(source) or not cuts:
        return
    reason = _TOO_SOON.format(f"this {operation.kind}", "checks only the second of two slices")
    if first and second and (a.shape, first.inputs[0].shape) == (b.shape, second.inputs[0].shape):
        distance = second.setting(1) - first.setting(1)
        if (distance >= 0).all():
            return
        if (distance <= 0).all() and operation.kind in ("ADD", "MUL", "MAXIMUM", "MINIMUM"):
            yield Hazard(operation.operator, reason, Remedy.SWAP_OPERANDS)
            return
    yield Hazard(min(cuts, key=lambda cut: cut.output.size), reason, Remedy.COPY_RESULT)


def _activation_after_reordering(fusion: Fusion, activation: Operation) -> Iterator[Hazard]:
    """Report an activation that is fused into a TRANSPOSE or REVERSE, which Vela then overlooks."""
    operator, x = activation.operator, activation.operator.inputs[0]
    shuffle = x.made_by("TRANSPOSE", "REVERSE")
    if shuffle is None or is_reshape(shuffle) or not fusion.flow.sole_use(x):
        return
    is_fused = fusion.npu.is_u85 or x.dtype is DType.INT8 or shuffle.kind == "REVERSE"
    bounds = tuple(operator.attributes.get(name) for name in ("min_val", "max_val"))
    is_copy = bounds == x.dtype.limits  # It is there to avoid another fault, so it must stay.
    if is_fused and not is_copy and fusion.readers(activation.output.value):
        cause = f"overlooks the {shuffle.kind} that this is fused into"
        reason = _TOO_SOON.format(f"the reader of this {operator.kind}", cause)
        yield Hazard(activation.last, reason, Remedy.REORDER_LAST)
