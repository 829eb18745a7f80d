"""Moves operators into a region of their own, where no pass for the NPU sees them, and back.

A COND_IF whose condition is always true makes the call, so that the graph stays one that runs.
"""

from collections.abc import Sequence

from tosa_tools.ir.builder import constant
from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Graph, Operator, Value


def is_cpu_call(operator: Operator) -> bool:
    return operator.kind == "COND_IF" and operator.regions[0] == operator.regions[1]


def outlined(graph: Graph, operators: Sequence[Operator], others: Sequence[Operator]) -> Operator:
    """Return the call of a new region with these operators. `others` are the rest of the block."""
    inside, wanted = set(operators), {*graph.main.outputs, *(x for op in others for x in op.inputs)}
    read = (x for op in operators for x in op.inputs if x.data is None and x.producer not in inside)
    inputs, results = (
        [*dict.fromkeys(read)],
        [y for op in operators for y in op.outputs if y in wanted],
    )
    twins = {x: Value(x.dtype, x.shape) for x in inputs}
    for operator in operators:
        operator.inputs = [twins.get(x, x) for x in operator.inputs]
        for index, y in enumerate(operator.outputs):
            if y in wanted:
                operator.outputs[index] = twins[y] = Value(y.dtype, y.shape, producer=operator)
    name = f"cpu_{len(graph.blocks)}"
    graph.blocks.append(
        Block(name, [twins[x] for x in inputs], [twins[y] for y in results], [*operators])
    )
    regions = {"then_graph": name, "else_graph": name}
    call = Operator("COND_IF", [constant(True), *inputs], results, regions, operators[0].origins)
    for y in results:
        y.producer = call
    return call


def inline_calls(graph: Graph) -> None:
    blocks = graph.blocks_by_name()
    with Editor(graph.main) as editor:
        for call in filter(is_cpu_call, graph.main.operators):
            region = blocks[call.regions[0]]
            given = dict(zip(region.inputs, call.inputs[1:], strict=True))
            editor.insert_before(call)
            for operator in region.operators:
                operator.inputs = [given.get(x, x) for x in operator.inputs]
                editor.append(operator)
            for outer, inner in zip(call.outputs, region.outputs, strict=True):
                (inner := given.get(inner, inner)).labels += outer.labels
                editor.replace_all_uses(outer, inner)
            editor.remove(call)
            graph.blocks.remove(region)
    remove_dead_code(graph.main)
