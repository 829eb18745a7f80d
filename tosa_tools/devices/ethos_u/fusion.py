"""Predicts which RESCALEs Vela fuses into the operator before or after them.

Vela works back from the outputs. It offers each RESCALE to its consumer first, together with the
consumer's other RESCALEs, and then to its producer.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tosa_tools.devices.ethos_u.dataflow import JOINS, Dataflow, Use, is_reshape, root
from tosa_tools.devices.ethos_u.npus import FILTERS, Npu
from tosa_tools.devices.ethos_u.scaling import (
    BINARY,
    PER_CHANNEL,
    UNIT,
    Scaling,
    can_apply,
    reduced,
)
from tosa_tools.ir.bounds import scale_factors, zero_points
from tosa_tools.ir.graph import Block, Operator, Value

# For each operand that has a zero point, and for the result (None), the operand that holds it.
_ZERO_POINTS: dict[str, dict[int | None, int]] = {
    **{kind: {0: 3, 1: 4} for kind in FILTERS},
    **{kind: {0: 1, None: 2} for kind in ("AVG_POOL2D", "NEGATE")},
    "MATMUL": {0: 2, 1: 3},
}


@dataclass(eq=False)
class Operation:
    """Represents an operator together with the RESCALEs that are fused into it so far."""

    operator: Operator
    inputs: list[Scaling]
    output: Scaling
    # Each RESCALE as it was when it was fused, which may be with others fused into it.
    before: list["Operation"] = field(default_factory=list)
    after: list["Operation"] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return self.operator.kind

    @property
    def first(self) -> Operator:
        """Return the earliest of the RESCALEs that are combined in this one."""
        return self.before[-1].first if self.before else self.operator

    @property
    def last(self) -> Operator:
        """Return the operator that gives the result, which may be a fused RESCALE."""
        return self.after[-1].last if self.after else self.operator

    def rescales(self) -> Iterator[Operator]:
        """Yield this RESCALE, and all that are combined in it."""
        yield self.operator
        for other in (*self.before, *self.after):
            yield from other.rescales()

    @staticmethod
    def of(operator: Operator) -> "Operation":
        if operator.kind == "RESCALE":
            return Operation._of_rescale(operator)
        holders = _ZERO_POINTS.get(operator.kind, {})
        points = {at: int(operator.setting(holder)[0]) for at, holder in holders.items()}
        inputs = [Scaling(v, UNIT, points.get(at, 0)) for at, v in enumerate(operator.inputs)]
        shift = int(operator.setting(2)[0]) if operator.kind == "MUL" else 0
        return Operation(
            operator, inputs, Scaling(operator.output, (1, shift), points.get(None, 0))
        )

    @staticmethod
    def _of_rescale(operator: Operator) -> "Operation":
        about, (before, after) = operator.attributes, zero_points(operator)
        is_per_channel = operator.inputs[1].size > 1
        scale = PER_CHANNEL if is_per_channel else scale_factors(operator).pop()
        if not is_per_channel and (about["rounding_mode"] != "DOUBLE_ROUND" or scale[1] <= 31):
            scale = reduced(*scale)
        x = Scaling(operator.inputs[0], UNIT, before, about["input_unsigned"])
        return Operation(
            operator, [x], Scaling(operator.output, scale, after, about["output_unsigned"])
        )

    def as_input(self) -> Scaling:
        """Return how a consumer reads the input of this RESCALE, once that is fused into it."""
        return replace(self.inputs[0], scale=self.output.scale)

    def output_with(self, rescale: "Operation") -> Scaling | None:
        """Return how it would write its output with that RESCALE fused in, if they can combine."""
        if self.output.zero_point or rescale.inputs[0].zero_point or rescale.inputs[0].unsigned:
            return None
        if rescale.output.scale == UNIT:
            return replace(rescale.output, scale=self.output.scale)
        return rescale.output if self.output.scale == UNIT and self.kind != "RESCALE" else None

    def operands(self, changed: dict[int, Scaling]) -> list[Scaling]:
        """Return the inputs that decide what can be fused, with some of them changed."""
        if self.kind in BINARY:
            return [changed.get(at, self.inputs[at]) for at in (0, 1)]
        return [*changed.values()] or self.inputs[:1]

    def is_lossless(self) -> bool:
        """Return whether Vela takes this RESCALE never to saturate. It looks at one end only."""
        x, (multiplier, shift) = self.inputs[0], self.output.scale
        if self.output.scale == PER_CHANNEL or self.output.zero_point:
            return False
        if x.bits > 32:  # Vela's own arithmetic overflows to 0 here, for any even multiplier.
            return not (self.operator.setting(1)[0] % 2) or shift >= 64 - self.output.bits
        farthest = (x.limits.high if x.zero_point < 0 else x.limits.low) - x.zero_point
        return self.output.limits.low <= farthest * multiplier >> shift <= self.output.limits.high


class Fusion:
    """Holds the operations that remain after Vela's first round of fusing."""

    def __init__(self, npu: Npu, block: Block) -> None:
        self.npu, self.flow = npu, Dataflow(block)
        listed = [op for op in block.operators if op.inputs and op.outputs and not is_reshape(op)]
        self.operations = {operator: Operation.of(operator) for operator in listed}
        self._writers = {operator.output: self.operations[operator] for operator in listed}
        self._moved: dict[Operator, Use] = {}  # The operand that a fused RESCALE has become.
        for operator in reversed(listed):
            operation = self.operations.get(operator)
            while operation and operation.kind == "RESCALE":
                operation = self._into_consumer(operation) or self._into_producer(operation)

    def writer(self, value: Value) -> Operation | None:
        return self._writers.get(root(value))

    def readers(self, value: Value) -> list[tuple[Operation, int]]:
        """Return the operations that read a tensor, each with the index of its operand."""
        found = []
        for use in self.flow.uses(value):
            while use.operator in self._moved:
                use = self._moved[use.operator]
            if use.operator in self.operations:
                found.append((self.operations[use.operator], use.operand))
        return found

    def writes_in_parts(self, operation: Operation) -> bool:
        """Return whether Vela lowers it to several operations that each write a part."""
        if operation.kind == "TRANSPOSE_CONV2D" and not self.npu.any_stride:
            return bool(max(operation.operator.attributes["out_pad"]) > 0)
        return operation.kind in JOINS

    def sole_reader(self, value: Value) -> tuple[Operation, int] | None:
        return next(iter(self.readers(value)), None) if self.flow.sole_use(value) else None

    def _movable(self, rescale: Operation | None) -> Operation | None:
        """Return the operation, if it is a RESCALE that its one consumer might take over."""
        if rescale and rescale.kind == "RESCALE" and not rescale.output.unsigned:
            return (
                rescale
                if rescale.is_lossless() and self.sole_reader(rescale.output.value)
                else None
            )
        return None

    def _into_consumer(self, rescale: Operation) -> Operation | None:
        if not (self._movable(rescale) and (reader := self.sole_reader(rescale.output.value))):
            return None
        host, at = reader
        if not host.inputs[at].is_plain or host.inputs[at].unsigned:
            return None
        choices = [{at: rescale}]
        if host.kind in BINARY and host.inputs[1 - at].is_plain:
            other = self._movable(self.writer(host.inputs[1 - at].value))
            choices += [{at: rescale, 1 - at: other}] if other else []
        last, _ = self.sole_reader(host.output.value) or (None, 0)
        both = None
        if last and last.kind == "RESCALE" and host.output.is_plain:
            both = host.output_with(last)
        for chosen in choices:
            inputs = host.operands({at: each.as_input() for at, each in chosen.items()})
            for output in filter(None, (both, host.output)):
                if can_apply(self.npu, host.kind, inputs, output):
                    if last and output is both:
                        self._fuse_after(host, last, output)
                    self._fuse_before(host, chosen)
                    return host
        return None

    def _into_producer(self, rescale: Operation) -> Operation | None:
        source = rescale.inputs[0].value
        host = self.writer(source) if self.flow.sole_use(source) else None
        if host is None or host.output.unsigned or self.writes_in_parts(host):
            return None
        output = host.output_with(rescale)
        if not (output and can_apply(self.npu, host.kind, host.operands({}), output)):
            return None
        self._fuse_after(host, rescale, output)
        return host

    def _fuse_before(self, host: Operation, rescales: dict[int, Operation]) -> None:
        for at, rescale in rescales.items():
            host.inputs[at] = rescale.as_input()
            host.before.append(self.operations.pop(rescale.operator))
            self._moved[rescale.operator] = Use(host.operator, at)

    def _fuse_after(self, host: Operation, rescale: Operation, output: Scaling) -> None:
        host.output, self._writers[output.value] = output, host
        host.after.append(self.operations.pop(rescale.operator))
