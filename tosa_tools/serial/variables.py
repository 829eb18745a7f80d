"""Rewrites variables into the only form that other TOSA tools accept.

That form is a tensor that IDENTITY reads or writes, and that is never left unused.
"""

from dataclasses import replace
from itertools import count

from tosa_tools.ir.graph import Block, Graph, Operator, Value, Variable


def with_plain_variables(graph: Graph) -> Graph:
    """Return a rewritten copy for the writer, or the graph itself if it has no variable."""
    variables = [v.variable for block in graph.blocks for v in block.values if v.variable]
    if not variables:
        return graph
    initialized = {v.name: v for v in variables if v.initial is not None}
    return replace(graph, blocks=[_plain(block, initialized) for block in graph.blocks])


def _plain(block: Block, initialized: dict[str, Variable]) -> Block:
    taken = {value.name for value in block.values}
    names = (name for n in count(1) if (name := f"variable_{n}") not in taken)
    stored = {
        v: replace(v, variable=initialized.get(v.variable.name, v.variable))
        for v in block.values
        if v.variable
    }
    operators: list[Operator] = []

    def read(value: Value, name: str = "") -> Value:
        if value not in stored:
            return value
        copy = Value(value.dtype, value.shape, name or next(names))
        operators.append(Operator("IDENTITY", [stored[value]], [copy]))
        return copy

    for op in block.operators:
        if op.kind in ("IDENTITY", "VARIABLE_READ", "VARIABLE_WRITE"):
            inputs, outputs = ([stored.get(v, v) for v in ends] for ends in (op.inputs, op.outputs))
            operators.append(replace(op, kind="IDENTITY", inputs=inputs, outputs=outputs))
        elif op.kind != "VARIABLE":
            outputs = [stored.get(v, v) for v in op.outputs]
            operators.append(replace(op, inputs=[*map(read, op.inputs)], outputs=outputs))
    given_out = {v: read(v, v.name) for v in dict.fromkeys(block.outputs)}
    for value in filter(stored.__contains__, given_out):
        stored[value].name = next(names)  # Its copy has taken over its name.
    outputs = [given_out[value] for value in block.outputs]
    inputs = [stored.get(value, value) for value in block.inputs]
    used = [*inputs, *outputs, *(v for op in operators for v in op.inputs + op.outputs)]
    is_used = set(used)
    declared = [kept for v in block.values if (kept := stored.get(v, v)) in is_used]
    values = list(dict.fromkeys(declared + used))
    return replace(block, inputs=inputs, outputs=outputs, operators=operators, values=values)
