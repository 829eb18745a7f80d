"""Copies a working graph, so that the copy can be edited while the original stays as it is."""

from copy import deepcopy
from dataclasses import replace

from tosa_tools.ir.graph import Block, Graph, Operator, Value


def clone(graph: Graph) -> tuple[Graph, dict[Value, Value]]:
    """Return the copy, and the copy of each value. Constants share their arrays."""
    copies: dict[Value, Value] = {}

    def copy_values(values: list[Value]) -> list[Value]:
        for v in values:
            if v not in copies:
                copies[v] = Value(v.dtype, v.shape, v.name, v.data, None, v.labels, v.variable)
        return [copies[value] for value in values]

    def copy_operator(operator: Operator) -> Operator:
        inputs, outputs = copy_values(operator.inputs), copy_values(operator.outputs)
        copy = replace(operator, inputs=inputs, outputs=outputs)
        for value in outputs:
            value.producer = copy
        return copy

    def copy_block(block: Block) -> Block:
        operators = [copy_operator(operator) for operator in block.operators]
        inputs, outputs = copy_values(block.inputs), copy_values(block.outputs)
        return replace(block, inputs=inputs, outputs=outputs, operators=operators)

    blocks = [copy_block(block) for block in graph.blocks]
    return replace(graph, blocks=blocks, record=deepcopy(graph.record)), copies


def working_copy(finalized: Graph) -> tuple[Graph, dict[Value, Value]]:
    """Undo `finalize`, as far as the passes need it."""
    graph, twins = clone(finalized)
    graph.output_names = [value.name for value in graph.main.outputs]
    for block in graph.blocks:
        for operator in block.operators:
            if operator.kind in ("CONST", "CONST_SHAPE"):
                operator.output.producer = None
        block.operators = [op for op in block.operators if op.kind not in ("CONST", "CONST_SHAPE")]
    return graph, twins


def counterparts(graph: Graph, other: Graph) -> dict[Value, Value]:
    """Pair the values of two graphs that differ only in what their constants hold."""
    found = dict(zip(graph.main.inputs, other.main.inputs, strict=True))
    for ours, theirs in zip(graph.main.operators, other.main.operators, strict=True):
        found |= zip((*ours.inputs, *ours.outputs), (*theirs.inputs, *theirs.outputs), strict=True)
    return found
