"""Replaces each connected group of float operators, between its scales, by integer operators."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from tosa_tools.errors import ExecutionError
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import MAIN, Block, Graph, Operator, Value
from tosa_tools.passes.dead_code import remove_dead_code
from tosa_tools.passes.groups import connected_groups
from tosa_tools.quantizer import rules
from tosa_tools.quantizer.grids import NotInteger
from tosa_tools.quantizer.ranges import grid_of
from tosa_tools.quantizer.values import Plan, Values
from tosa_tools.spec.types import Array, DType

_TRIAL_SPREADS = (1.0, 0.25, 0.03)  # Of each input's whole range, around its zero point.


@dataclass(frozen=True)
class Lowered:
    emitted: dict[Operator, list[Operator]]  # What takes the place of each float operator.
    replaced: dict[Value, Value]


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


def lower_island(
    island: list[Operator], plan: Plan, outputs: Collection[Value], lax: Collection[Value]
) -> Lowered:
    """`lax` are results on a grid that we chose, and not the model; they may be off by more."""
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
    lowered = Lowered(emitted, values.replaced)
    if values.exact and values.is_approximate:
        _try_out(island, lowered, lax)
    return lowered


def _try_out(island: list[Operator], lowered: Lowered, lax: Collection[Value]) -> None:
    """Where a group rounds more often than ONNX does, see that it stays within one step."""
    given = reads(island)
    sources = [source for value in given if (source := value.made_by("DEQUANTIZE"))]
    inputs = list({(s.inputs[0] if (s := v.made_by("DEQUANTIZE")) else v): None for v in given})
    integer = [operator for group in lowered.emitted.values() for operator in group]
    floats = Program(Graph([Block(MAIN, inputs, list(lowered.replaced), sources + island)]))
    integers = Program(Graph([Block(MAIN, inputs, list(lowered.replaced.values()), integer)]))
    points = {source.inputs[0]: grid_of(source).zero_point for source in sources}
    for arrays in _trials(inputs, points):
        try:
            results = zip(
                lowered.replaced, floats.execute(arrays), integers.execute(arrays), strict=True
            )
        except ExecutionError as error:
            raise NotInteger(f"it is not defined for every input ({error})").at(
                island[0].output
            ) from None
        for value, wanted, got in results:
            allowed = 256 if value in lax else int(bool(value.made_by("QUANTIZE")))
            if (worst := int(np.abs(wanted.astype(np.int64) - got).max())) > allowed:
                culprit = value.producer.inputs[0] if value.producer and allowed else value
                raise NotInteger(f"in integers it would be off by {worst} steps").at(culprit)


def _trials(inputs: list[Value], points: dict[Value, int]) -> Iterator[list[Array]]:
    rng = np.random.default_rng(0)

    def draw(value: Value, spread: float) -> Array:
        if value.dtype is DType.BOOL:
            return np.asarray(rng.random(value.shape) < 0.5)
        if value not in points and value.dtype is DType.INT32:  # It may hold indices.
            return np.zeros(value.shape, np.int32)
        point = points.get(value, 0)
        steps = (rng.uniform(*value.dtype.limits, value.shape) - point) * spread + point
        return np.asarray(np.rint(steps), value.dtype.numpy)

    for spread in _TRIAL_SPREADS:
        yield [draw(value, spread) for value in inputs]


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
