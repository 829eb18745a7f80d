"""Replaces each connected group of float operators, between its scales, by integer operators."""

from collections.abc import Collection
from dataclasses import dataclass

from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.groups import connected_groups
from tosa_tools.passes.cleanup.dead_code import remove_dead_code
from tosa_tools.quantizer import rules
from tosa_tools.quantizer.plan import Plan
from tosa_tools.quantizer.values import Values


@dataclass(frozen=True)
class Lowered:
    emitted: dict[Operator, list[Operator]]  # What takes the place of each float operator.
    replaced: dict[Value, Value]
    is_approximate: bool  # Whether more was rounded than the model itself rounds.


def find_islands(block: Block, plan: Plan) -> list[list[Operator]]:
    def links(value: Value) -> bool:
        return (value.dtype.is_float or value in plan.chains) and not value.made_by("DEQUANTIZE")

    def belongs(operator: Operator) -> bool:
        touched = (*operator.inputs, *operator.outputs)
        return any(v.dtype.is_float for v in touched) or operator.output in plan.chains

    return connected_groups(
        (op for op in block.operators if op.kind != "DEQUANTIZE" and belongs(op)), links
    )


def reads(island: list[Operator]) -> list[Value]:
    made = {value for operator in island for value in operator.outputs}
    return list({v: None for op in island for v in op.inputs if v.data is None and v not in made})


def lower_island(island: list[Operator], plan: Plan, outputs: Collection[Value]) -> Lowered:
    values, emitted = Values(plan, rules.lower), {}
    for operator in island:
        result, values.origin, values.operators = operator.output, operator.origin, []
        if result not in plan.chains:
            values.compute(operator)
        elif not result.dtype.is_float:
            readers = plan.users.get(result, ())
            if result in outputs or any(reader.output not in plan.chains for reader in readers):
                values.integer(result)
        emitted[operator] = values.operators
    return Lowered(emitted, values.replaced, values.is_approximate)


def splice(block: Block, islands: list[Lowered]) -> None:
    emitted = {old: new for island in islands for old, new in island.emitted.items()}
    replaced = {old: new for island in islands for old, new in island.replaced.items()}

    def final(value: Value) -> Value:
        while value in replaced:
            value = replaced[value]
        return value

    for old in replaced:
        new = final(old)
        new.labels += tuple(label for label in old.labels if label not in new.labels)
    block.operators = [new for old in block.operators for new in emitted.get(old, [old])]
    for operator in block.operators:
        operator.inputs = [final(value) for value in operator.inputs]
    block.outputs = [final(value) for value in block.outputs]
    remove_dead_code(block)
