"""Splits a graph into as few parts for the NPU as it can. The CPU runs what lies between them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from tosa_tools.devices.ethos_u.limits import lasting_limits
from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.ir.budget import counting
from tosa_tools.ir.cloning import clone, working_copy
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import MAIN, Block, Graph, Operator
from tosa_tools.ir.groups import connected_groups
from tosa_tools.ir.provenance import Origin, Record
from tosa_tools.spec.declaration import Trait
from tosa_tools.support.errors import ConversionError
from tosa_tools.validator.checks import validate_graph

_FREE = "RESHAPE", "IDENTITY"  # On the CPU. At the edge of a part, they would cost a copy.
_WORTH_A_CALL = 1 << 16  # Elements that operators without weights give.


@dataclass(frozen=True)
class Split:
    host: Graph  # A CUSTOM operator stands for each part.
    parts: dict[Operator, Graph]  # In the order in which they run. Each suits the NPU.

    @property
    def cpu_nodes(self) -> list[Origin]:
        """List the nodes that compute on the CPU, but not those whose sums it only scales."""
        on_npu = (op for part in self.parts.values() for op in part.operators())
        heavy = {origin for op in on_npu if is_heavy(op) for origin in op.origins}
        computing = (op for op in self.host.operators() if op.kind not in _FREE)
        return [*{x: None for op in computing for x in op.origins if x not in heavy}]


def is_heavy(operator: Operator) -> bool:
    """Return whether it is the kind of work that an NPU is for."""
    return operator.has(Trait.CONVOLUTION) or operator.kind in (
        "MATMUL",
        "AVG_POOL2D",
        "MAX_POOL2D",
    )


def split(graph: Graph, target: EthosU, joins_parts: bool = False) -> Split:
    """With `joins_parts`, all of the NPU's work is one part. That serves only to measure it."""
    working, _ = working_copy(graph)
    block, users = working.main, working.main.users()

    def may_suit(operator: Operator) -> bool:
        is_integer = not (operator.touches_floats or operator.spec.free_form)
        return is_integer and not lasting_limits(target.npu, operator)

    def suits(operator: Operator) -> bool:
        return may_suit(operator) and not [*target.operator_faults(block, operator, users)]

    with counting(graph.operators()):
        try:
            return _split(working, _stages(block, may_suit), target, joins_parts)
        except ConversionError:  # Some rewrites need bounds that only the whole graph shows.
            return _split(working, _stages(block, suits), target, joins_parts)


def _is_worth_a_call(operators: Collection[Operator]) -> bool:
    return any(map(is_heavy, operators)) or sum(op.output.size for op in operators) >= _WORTH_A_CALL


def _stages(block: Block, suits: Callable[[Operator], bool]) -> list[list[Operator]]:
    """Sort the operators into stages that take turns. The first is the CPU's."""
    groups = connected_groups(filter(suits, block.operators), lambda value: True)
    on_npu = {op for group in groups if _is_worth_a_call(group) for op in group}
    while True:
        _leave_free_edges(block, on_npu)
        stages, stage_of = list[list[Operator]](), dict[Operator | None, int]()
        for operator in block.operators:
            earliest = max((stage_of.get(x.producer, 0) for x in operator.inputs), default=0)
            stage = stage_of[operator] = earliest + (earliest + (operator in on_npu)) % 2
            stages += ([] for _ in range(stage + 1 - len(stages)))
            stages[stage].append(operator)
        if not (light := [op for x in stages[1::2] if not _is_worth_a_call(x) for op in x]):
            return stages
        on_npu.difference_update(light)


def _leave_free_edges(block: Block, on_npu: set[Operator]) -> None:
    users, free = block.users(), [op for op in block.operators if op.kind in _FREE]
    for operator in free:
        if operator.inputs[0].producer not in on_npu:
            on_npu.discard(operator)
    for operator in reversed(free):
        if on_npu.isdisjoint(users.get(operator.output, ())):
            on_npu.discard(operator)


def _split(
    working: Graph, stages: list[list[Operator]], target: EthosU, joins_parts: bool
) -> Split:
    if joins_parts:
        stages = [[op for stage in stages[side::2] for op in stage] for side in (0, 1)]
    operators, parts = list[Operator](), dict[Operator, Graph]()
    for number, stage in enumerate(stages):
        if number % 2 and stage:
            part = _block_of(stage, working.main)
            operators.append(call := Operator("CUSTOM", part.inputs, part.outputs))
            parts[call] = _suited(part, target)
        else:
            operators += stage
    host = replace(working.main, operators=operators)
    return Split(replace(working, blocks=[host, *working.blocks[1:]]), parts)


def _block_of(operators: Sequence[Operator], whole: Block) -> Block:
    inside = set(operators)
    read = (x for op in operators for x in op.inputs if x.data is None and x.producer not in inside)
    wanted = {*whole.outputs, *(x for op in whole.operators if op not in inside for x in op.inputs)}
    results = [y for op in operators for y in op.outputs if y in wanted]
    return Block(MAIN, [*dict.fromkeys(read)], results, [*operators])


def _suited(part: Block, target: EthosU) -> Graph:
    names = [value.name for value in part.outputs]
    graph, _ = clone(Graph([part], Record(target.name), output_names=names))
    target.legalize(graph)
    target.avoid_hazards(graph)
    if errors := validate_graph(graph := finalize(graph), device=target).errors:
        raise ConversionError(f"a part for the NPU would not be valid for '{target.name}':", errors)
    return graph
