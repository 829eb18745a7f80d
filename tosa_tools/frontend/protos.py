"""Works on ONNX protos without converting them: names, attributes, liveness and schemas."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto, defs, helper

from tosa_tools.frontend.errors import Malformed, Unsupported
from tosa_tools.frontend.reading.loading import read_sparse_tensor, read_tensor
from tosa_tools.frontend.registry import NEWEST_OPSET, QONNX

_OTHER_NAMES = {"ai.onnx": "", "finn.custom_op.general": QONNX, "onnx.brevitas": QONNX}


def domain_of(name: str) -> str:
    return _OTHER_NAMES.get(name, name)


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def node_name(node: NodeProto) -> str:
    return node.name or next((name for name in node.output if name), "")


def subgraphs(node: NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def computed_from_values(nodes: Sequence[NodeProto], inputs: Iterable[str]) -> set[str]:
    """Return the tensors that depend on the values of `inputs`, and not just on their shapes."""
    varying = set(inputs)
    for node in nodes:
        if node.op_type not in ("Shape", "Size") and not varying.isdisjoint(names_read(node)):
            varying.update(filter(None, node.output))
    return varying


def names_read(node: NodeProto) -> set[str]:
    """Return the names of a node's inputs, and of what its subgraphs read from outer scopes."""
    names = set(node.input)
    for graph in subgraphs(node):
        inside = {item.name for item in graph.output}.union(*map(names_read, graph.node))
        inside -= {item.name for item in graph.input} | {item.name for item in graph.initializer}
        names |= inside.difference(*(inner.output for inner in graph.node))
    return names - {""}


def live_nodes(
    nodes: Sequence[NodeProto], outputs: Iterable[str]
) -> tuple[list[NodeProto], dict[str, set[str]]]:
    """Return the nodes that the outputs need, in topological order, and each tensor's consumers.

    The consumers are given as operator types, with '' for a graph output.
    """
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    readers = {name: {""} for name in outputs}
    needs: dict[int, list[int]] = {}
    pending = [producers[name] for name in readers if name in producers]
    while pending:
        if (index := pending.pop()) not in needs:
            names = names_read(nodes[index])
            for name in names:
                readers.setdefault(name, set()).add(nodes[index].op_type)
            needs[index] = sorted(producers[name] for name in names if name in producers)
            pending += needs[index]
    return [nodes[index] for index in _in_order(needs)], readers


def _in_order(needs: dict[int, list[int]]) -> list[int]:
    """Sort node indices topologically.

    The file's order is kept, except where an exporter put a node before its input.
    """
    order: dict[int, None] = {}
    entered: set[int] = set()
    stack = sorted(needs, reverse=True)
    while stack:
        if (index := stack[-1]) in entered:
            order[stack.pop()] = None
        else:
            entered.add(index)
            stack += [other for other in needs[index][::-1] if other not in entered]
    return list(order)


def attribute_value(attribute: AttributeProto, folder: Path | None) -> Any:
    match attribute.type:
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in attribute.strings]
        case AttributeProto.TENSOR:
            return read_tensor(attribute.t, folder)
        case AttributeProto.SPARSE_TENSOR:
            return read_sparse_tensor(attribute.sparse_tensor, folder)
        case AttributeProto.UNDEFINED:
            raise Malformed(f"attribute {attribute.name} has no type")
    return helper.get_attribute_value(attribute)


@lru_cache(maxsize=1024)
def find_schema(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, min(opset, 2**31 - 1), domain)
    except defs.SchemaError:
        return None


def check_against_schema(node: NodeProto, opset: int) -> None:
    """Reject a node that breaks its ONNX schema, or whose definition is newer than we know."""
    domain = domain_of(node.domain)
    schema = find_schema(domain, node.op_type, opset)
    if (
        not domain
        and opset > NEWEST_OPSET
        and (
            schema is None
            or schema.since_version > NEWEST_OPSET
            or opset > defs.onnx_opset_version()
        )
    ):
        raise Unsupported(f"its meaning after opset {NEWEST_OPSET} is not known")
    if schema is None or opset > defs.onnx_opset_version():
        return
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise Malformed(f"it cannot have {len(node.input)} inputs")
    for name, formal in zip(node.input, schema.inputs, strict=False):
        if not name and formal.option == defs.OpSchema.FormalParameterOption.Single:
            raise Malformed(f"input {formal.name} is missing")
    declared = schema.attributes
    required = {name for name, about in declared.items() if about.required}
    if missing := required - {attribute.name for attribute in node.attribute}:
        raise Malformed(f"attribute {', '.join(sorted(missing))} is missing")
    for attribute in node.attribute:
        if attribute.name not in declared:
            raise Malformed(f"it has no attribute {attribute.name} in this opset")
        wanted: Any = declared[attribute.name].type
        if attribute.type != wanted.value:
            raise Malformed(f"attribute {attribute.name} must be of type {wanted.name}")


def renamed_result(graph: onnx.GraphProto, name: str, *, for_readers: bool = False) -> str:
    """Give a node's output an unused name, and return that. `for_readers` makes them follow."""
    taken = {text for node in graph.node for text in (*node.input, *node.output)}
    fresh = f"{name}/computed"
    while fresh in taken:
        fresh += "_"
    pending = [graph]
    for each in pending:
        for node in each.node:
            node.output[:] = [fresh if text == name else text for text in node.output]
            if for_readers:
                node.input[:] = [fresh if text == name else text for text in node.input]
                pending += subgraphs(node)
    return fresh
