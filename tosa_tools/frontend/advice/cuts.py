"""Suggests where to cut a model that does not convert whole, and says how much each part holds."""

from collections.abc import Collection, Mapping, Sequence
from math import prod

from onnx import GraphProto, NodeProto, TensorProto

from tosa_tools.frontend import protos
from tosa_tools.frontend.containers import Item
from tosa_tools.frontend.tensors import MAX_RANK, Tensor
from tosa_tools.support.messages import Message, Option

_WORTHWHILE_SHARE = 0.1  # Of the weights, for the part after the unsupported nodes.
_LEAST_SHARE = 0.01  # For the part before them. With less, it is only the preprocessing.


def cut_hint(
    graph: GraphProto,
    refused: Collection[str],
    items: Mapping[str, Item | None],
    outputs: Sequence[str],
) -> str | None:
    """Suggest the part before the unsupported nodes, and the part after them.

    `refused` names the outputs of the unsupported nodes, and `items` holds what the walk computed.
    """
    nodes, _ = protos.live_nodes(graph.node, outputs)
    parts: list[str | Option] = []
    if ends := _ends(nodes, refused, items, outputs):
        kept, _ = protos.live_nodes(nodes, ends)
        if _weights(graph, kept) >= _LEAST_SHARE * _weights(graph, nodes):
            size = _describe(graph, kept, nodes)
            parts += [f"to cut the model before it, which keeps {size}, use "]
            parts += [Option("outputs", ends)]
    if start := _start(graph, nodes, refused, outputs):
        later = [node for node in nodes if start not in node.output]
        kept, _ = protos.live_nodes(later, outputs)
        if _weights(graph, kept) > _WORTHWHILE_SHARE * _weights(graph, nodes):
            size = _describe(graph, kept, nodes)
            if parts:
                parts.append("; ")
            parts += [f"to start after it, which keeps {size}, use "]
            parts += [Option("from_tensors", [start])]
    return Message(*parts) if parts else None


def _ends(
    nodes: Sequence[NodeProto],
    refused: Collection[str],
    items: Mapping[str, Item | None],
    outputs: Sequence[str],
) -> list[str]:
    """Return the tensors that convert and hold all that the rest of the model needs from them."""
    lost = {*refused, *(name for name, item in items.items() if item is None)}
    needed = list(outputs)
    for node in nodes:
        if not lost.isdisjoint(read := protos.names_read(node)):
            lost.update(filter(None, node.output))
        if lost.issuperset(filter(None, node.output)):
            needed += [*node.input, *sorted(read)]
    producers = {name: node for node in nodes for name in node.output if name}
    ends: dict[str, None] = {}
    for name in needed:
        if name in producers and name not in lost:
            item = items[name]
            if not isinstance(item, Tensor):
                needed += sorted(protos.names_read(producers.pop(name)))
            elif item.source is not None and item.rank <= MAX_RANK:
                ends[name] = None
    return list(ends)


def _start(
    graph: GraphProto, nodes: Sequence[NodeProto], refused: Collection[str], outputs: Sequence[str]
) -> str | None:
    """Return the first tensor after the unsupported nodes that the outputs alone depend on."""
    varying = {about.name for about in graph.input} - {each.name for each in graph.initializer}
    varying.update(refused)
    for node in nodes:
        if not varying.isdisjoint(protos.names_read(node)):
            varying.update(node.output)
    crossing, start = varying.intersection(outputs), None
    for node in reversed(nodes):
        if len(crossing) == 1 and crossing <= set(node.output) - set(outputs):
            (start,) = crossing
        if any(name in refused for name in node.output):
            break
        crossing = crossing.difference(node.output) | protos.names_read(node) & varying
    return start


def _weights(graph: GraphProto, nodes: Sequence[NodeProto]) -> int:
    """Count the elements of the constants that these nodes read or hold."""
    read = set().union(*map(protos.names_read, nodes))
    tensors = [tensor for tensor in graph.initializer if tensor.name in read]
    listed = 0
    for node in protos.nested_nodes(nodes):
        for attribute in node.attribute:
            tensors += [*attribute.g.initializer, *[attribute.t] * attribute.HasField("t")]
            listed += len(attribute.floats)
    # Those of int64 are shapes and indices.
    return listed + sum(prod(x.dims) for x in tensors if x.data_type != TensorProto.INT64)


def _describe(graph: GraphProto, part: Sequence[NodeProto], whole: Sequence[NodeProto]) -> str:
    text, total = f"{len(part):,} of its {len(whole):,} nodes", _weights(graph, whole)
    return f"{text} and {_weights(graph, part) / total:.0%} of its weights" if total else text
