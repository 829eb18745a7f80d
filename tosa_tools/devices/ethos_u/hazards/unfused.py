"""Finds the RESCALEs that Vela's first round of fusing leaves, and that its second gets wrong.

Between the rounds, Vela turns each SLICE into a window on its consumers' input, and each CONCAT
and PAD into a window on its producers' output. It then repeats a RESCALE for each such window.
"""

from collections.abc import Iterator
from dataclasses import replace

from tosa_tools.devices.ethos_u.dataflow import JOINS, root, same_layout
from tosa_tools.devices.ethos_u.fusion import Fusion, Operation
from tosa_tools.devices.ethos_u.hazards.fused import (
    consumer_hazards,
    producer_hazards,
    unequal_factors,
)
from tosa_tools.devices.ethos_u.hazards.hazard import Hazard, Remedy
from tosa_tools.devices.ethos_u.hazards.windows import joined_by
from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.devices.ethos_u.scaling import BINARY, ELEMENTWISE, PER_CHANNEL, Scaling, can_apply
from tosa_tools.ir.bounds import Bounds
from tosa_tools.ir.graph import Value

_LOSES_WINDOW = "applies a RESCALE from or to INT32 to the wrong elements, if {}"


def _reads_as(npu: Npu, operation: Operation) -> str:
    """Return the kind of the operator that reads an operation's input, once Vela lowered it."""
    kinds = {"CAST": "ADD", "NEGATE": "SUB", "SELECT": "BITWISE_AND", "TABLE": "CLAMP"}
    if not npu.is_u85:
        kinds |= {"REDUCE_MIN": "SUB", "ARGMAX": "DEPTHWISE_CONV2D"}
    return kinds.get(operation.kind, operation.kind)


def _writes_as(npu: Npu, operation: Operation) -> str:
    if npu.is_u85 or operation.kind not in ("TABLE", "ARGMAX"):
        return _reads_as(npu, operation)
    return "ADD" if operation.output.bits == 32 else "CLAMP"


def unfused_rescale_hazards(fusion: Fusion, bounds: Bounds, rescale: Operation) -> Iterator[Hazard]:
    if rescale.kind == "RESCALE":
        yield from _with_producers(fusion, bounds, rescale)
        yield from _with_consumers(fusion, bounds, rescale)


def _is_multiplied(npu: Npu, rescale: Operation) -> bool:
    """Return whether Vela lowers the RESCALE to a MUL, which forgets any window."""
    return not npu.is_u85 and max(rescale.inputs[0].bits, rescale.output.bits) > 16


def _has_scaled_part(hosts: list[Operation]) -> bool:
    """Return whether a producer is sure to write a scaled part, which stops Vela repeating."""
    sure = ("CONV2D", "DEPTHWISE_CONV2D", "RESCALE", *ELEMENTWISE)
    return any(
        host.kind in sure and (host.kind == "RESCALE" or not host.output.is_plain) for host in hosts
    )


def _with_producers(fusion: Fusion, bounds: Bounds, rescale: Operation) -> Iterator[Hazard]:
    npu, operator, x = fusion.npu, rescale.operator, rescale.inputs[0]
    if (writer := fusion.writer(x.value)) is None or x.unsigned:
        return
    if writer.kind == "SLICE":
        if _is_multiplied(npu, rescale) and same_layout(x.value.shape, root(x.value).shape):
            yield Hazard(
                operator, _LOSES_WINDOW.format("it reads a SLICE"), Remedy.MULTIPLY_OR_COPY_OPERAND
            )
        whole = writer.inputs[0].value
        if whole.size == x.value.size and (host := fusion.writer(whole)):
            yield from _fused_late(fusion, bounds, host, rescale)
    elif writer.kind == "TRANSPOSE":  # Vela removes a second one that undoes the first.
        first = fusion.writer(writer.inputs[0].value)
        if first and first.kind == "TRANSPOSE" and (host := fusion.writer(first.inputs[0].value)):
            yield from _fused_late(fusion, bounds, host, rescale)
    elif fusion.flow.sole_use(x.value) and not fusion.writes_in_parts(writer):
        yield from _fused_late(fusion, bounds, writer, rescale)
    elif fusion.flow.sole_use(x.value):
        parts = filter(None, map(fusion.writer, writer.operator.data_inputs))
        hosts = [part for part in parts if joined_by(fusion, part) and writer.kind in JOINS]
        if _has_scaled_part(hosts):
            return
        is_wrong = _is_multiplied(npu, rescale) or rescale.output.scale == PER_CHANNEL
        is_wrong |= joined_by(fusion, rescale) is not None
        if is_wrong or any(any(_fused_late(fusion, bounds, h, rescale)) for h in hosts):
            reason = f"repeats this RESCALE wrongly for each part of the {writer.kind} before it"
            yield Hazard(operator, reason, Remedy.RESCALE_PARTS)


def _fused_late(
    fusion: Fusion, bounds: Bounds, host: Operation, rescale: Operation
) -> Iterator[Hazard]:
    npu, output = fusion.npu, host.output_with(rescale)
    kind = _writes_as(npu, host)
    inputs = host.operands({}) if kind == host.kind else [Scaling(host.output.value)]
    if host.kind == "CAST":
        inputs = host.inputs[:1]
    choices = [inputs]
    for at, x in enumerate(host.operands({})):  # A RESCALE before it may be fused at the same time.
        if earlier := _rescale_of(fusion, x):
            choices.append(_with_constant(host, kind, at, _late_inputs(fusion, host, at, earlier)))
    if (
        output
        and not host.output.unsigned
        and any(can_apply(npu, kind, x, output) for x in choices)
    ):
        yield from producer_hazards(npu, bounds, host, rescale)


def _rescale_of(fusion: Fusion, x: Scaling) -> Operation | None:
    """Return the RESCALE that could yet be fused into an input, even through a SLICE."""
    cut = root(x.value).made_by("SLICE")
    writer = fusion.writer(cut.inputs[0] if cut else x.value)
    is_fusable = x.is_plain and writer and writer.kind == "RESCALE" and writer.is_lossless()
    return writer if is_fusable else None


def _consumers(fusion: Fusion, value: Value) -> Iterator[tuple[Operation, int, bool]]:
    """Yield each reader, its operand's index, and whether it reads through a SLICE."""
    for reader, at in fusion.readers(value):
        if reader.kind != "SLICE":
            yield reader, at, False
            continue
        part = reader.output.value
        if fusion.flow.is_output(part) or fusion.flow.is_reshaped(part):
            yield reader, at, False
        else:
            yield from ((*each, True) for each in fusion.readers(part))


def _changes_shape(fusion: Fusion, rescale: Operation) -> bool:
    """As a MUL, even another rank is too much: Vela then takes it for a broadcast."""
    x, y = rescale.inputs[0].value, rescale.output.value
    if fusion.flow.is_reshaped(y) or not same_layout(x.shape, y.shape):
        return True
    ranks = {use.value.rank for use in fusion.flow.uses(y)}
    return _is_multiplied(fusion.npu, rescale) and ranks != {y.rank}


def _with_consumers(fusion: Fusion, bounds: Bounds, rescale: Operation) -> Iterator[Hazard]:
    npu, operator, y = fusion.npu, rescale.operator, rescale.output.value
    if rescale.output.unsigned or fusion.flow.is_output(y):
        return
    if _is_multiplied(npu, rescale) and joined_by(fusion, rescale):
        reason = _LOSES_WINDOW.format("a CONCAT or PAD reads it")
        yield Hazard(operator, reason, Remedy.MULTIPLY_OR_COPY_RESULT)
    consumers = list(_consumers(fusion, y))
    is_sliced = any(through_slice for *_, through_slice in consumers)
    is_repeated = len(consumers) > 1 or (len(consumers) == 1 and consumers[0][0].kind == "SELECT")
    if is_repeated and not all(_reads_as(npu, each) in ELEMENTWISE for each, *_ in consumers):
        return
    source = root(rescale.inputs[0].value)
    if is_repeated and is_sliced and _is_multiplied(npu, rescale):
        yield Hazard(
            operator, _LOSES_WINDOW.format("SLICEs read it"), Remedy.MULTIPLY_OR_COPY_RESULT
        )
    elif is_repeated and is_sliced and rescale.output.scale == PER_CHANNEL:
        yield Hazard(
            operator,
            "repeats this RESCALE for each SLICE, with the wrong scales",
            Remedy.COPY_RESULT,
        )
    elif is_repeated and _changes_shape(fusion, rescale):
        yield Hazard(
            rescale.last,
            "repeats this RESCALE for each reader, in the wrong shape",
            Remedy.COPY_RESULT,
        )
    for host, at, through_slice in consumers:
        if _may_take(fusion, host, at, rescale):
            if through_slice and source.made_by("SLICE") and not is_repeated:
                yield Hazard(
                    operator,
                    "fuses this RESCALE, and loses the SLICE before it",
                    Remedy.COPY_RESULT,
                )
            yield from consumer_hazards(npu, bounds, host, rescale)
            inputs = _late_inputs(fusion, host, at, rescale)
            if host.kind in BINARY and (fault := unequal_factors(npu, host.kind, inputs)):
                yield Hazard(operator, fault, Remedy.MULTIPLY_OR_COPY_RESULT)


def _late_inputs(fusion: Fusion, host: Operation, at: int, rescale: Operation) -> list[Scaling]:
    """Return how an operation would read its inputs if their RESCALEs were fused into it."""
    changed = {at: rescale.as_input()}
    needs_both = host.kind in BINARY and host.inputs[1 - at].limits != rescale.inputs[0].limits
    if needs_both and (other := _rescale_of(fusion, host.inputs[1 - at])):
        changed[1 - at] = other.as_input()
    return host.operands(changed)


def _with_constant(host: Operation, kind: str, at: int, inputs: list[Scaling]) -> list[Scaling]:
    """Add the constant, of the old type, that Vela gives an operator which it makes binary."""
    is_made_binary = kind != host.kind and kind in BINARY
    return [*inputs, replace(host.inputs[at], zero_point=0)] if is_made_binary else inputs


def _may_take(fusion: Fusion, host: Operation, at: int, rescale: Operation) -> bool:
    if not (rescale.is_lossless() and host.inputs[at].is_plain):
        return False
    kind = _reads_as(fusion.npu, host)
    inputs = _with_constant(host, kind, at, _late_inputs(fusion, host, at, rescale))
    last, _ = fusion.sole_reader(host.output.value) or (None, 0)
    both = host.output_with(last) if last and last.kind == "RESCALE" else None
    return any(can_apply(fusion.npu, kind, inputs, y) for y in (both, host.output) if y)
