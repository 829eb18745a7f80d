"""Cuts a finalised graph short, for a bisection over its operators."""

from dataclasses import replace

from tosa_tools.ir.graph import Block, Graph
from tosa_tools.spec.types import DType


def cut_points(graph: Graph) -> list[int]:
    """List the operators that a graph can end with. Not every device can store an INT48."""
    return [
        index
        for index, operator in enumerate(graph.main.operators)
        if operator.inputs and all(value.dtype is not DType.INT48 for value in operator.outputs)
    ]


def prefix(graph: Graph, end: int) -> Graph:
    """Cut the main block after an operator. The two graphs share their operators and values.

    The outputs are the results that the graph gives, and those that nothing reads yet.
    """
    main = graph.main
    kept = main.operators[: end + 1]
    read = {value for operator in kept for value in operator.inputs}
    kept = [op for op in kept if op.inputs or op.output in read]
    results = [value for operator in kept for value in operator.outputs]
    ends = (v for v in results if v not in read or v in main.outputs)
    outputs = [v for v in ends if v.dtype is not DType.INT48 and not v.variable]
    used = {*main.inputs, *read, *results}
    values = [value for value in main.values if value in used]
    block = replace(main, operators=kept, outputs=outputs, values=values)
    return Graph([block, *_called(graph, block)])


def _called(graph: Graph, start: Block) -> list[Block]:
    by_name, found = graph.blocks_by_name(), [start]
    for block in found:
        called = (by_name[name] for operator in block.operators for name in operator.regions)
        found += [each for each in dict.fromkeys(called) if each not in found]
    return found[1:]
