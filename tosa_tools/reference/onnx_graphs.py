"""Answers questions about the structure of an ONNX graph, including its sub-graphs."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import onnx

from tosa_tools.frontend.reading.loading import read_tensor


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [a.g for a in node.attribute if a.HasField("g")]


def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk(graph.node)


def reads(node: onnx.NodeProto) -> set[str]:
    """Return the names of the node's inputs, and of the outer tensors that its sub-graphs use."""
    names = set(node.input)
    for graph in subgraphs(node):
        used = {output.name for output in graph.output}.union(*map(reads, graph.node))
        names |= used - defined_in(graph)
    return names - {""}


def defined_in(graph: onnx.GraphProto) -> set[str]:
    names = {value.name for value in graph.input} | initialized_in(graph)
    return names.union(*(node.output for node in graph.node)) - {""}


def initialized_in(graph: onnx.GraphProto) -> set[str]:
    return {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}


def needed_for(nodes: Sequence[onnx.NodeProto], outputs: Collection[str]) -> list[onnx.NodeProto]:
    """Return the nodes that `outputs` depend on, in topological order."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    order: dict[int, None] = {}
    entered: set[int] = set()

    def producers_of(names: Iterable[str]) -> list[int]:
        return sorted({producers[name] for name in names if name in producers}, reverse=True)

    pending = producers_of(outputs)
    while pending:
        if (index := pending[-1]) in entered:
            order[pending.pop()] = None
        else:
            entered.add(index)
            pending += [
                producer
                for producer in producers_of(reads(nodes[index]))
                if producer not in entered
            ]
    return [nodes[index] for index in order]


def varying_tensors(nodes: Sequence[onnx.NodeProto], inputs: Iterable[str]) -> set[str]:
    """Return the tensors that are computed from the values of `inputs`, not just from shapes."""
    varying = set(inputs)
    for node in needed_for(nodes, [name for each in nodes for name in each.output]):
        used = node.input[:1] if node.op_type == "CastLike" else reads(node)
        if node.op_type not in ("EyeLike", "Shape", "Size") and varying.intersection(used):
            varying.update(node.output)
    return varying


def is_rounding(op_type: str) -> bool:
    """Return whether an operator rounds to a quantised tensor."""
    if op_type in ("BipolarQuant", "FloatQuant", "IntQuant", "MultiThreshold", "Quant", "Trunc"):
        return True
    is_lookup = op_type == "GatherBlockQuantized"
    return ("Quantize" in op_type and not is_lookup) or op_type.startswith(("QLinear", "QGemm"))


def domain_of(item: onnx.NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    return "" if item.domain == "ai.onnx" else str(item.domain)


def describe(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node '{node.name or next(filter(None, node.output), '')}'"


def dequantized_step(graph: onnx.GraphProto, folder: Path | None, name: str) -> float | None:
    """Return the scale of the DequantizeLinear that produces this tensor, if it is a constant."""
    scales = {
        scale
        for node in graph.node
        if node.op_type == "DequantizeLinear" and name in node.output
        for scale in node.input[1:2]
    }
    tensors = [tensor for tensor in graph.initializer if tensor.name in scales]
    for node in graph.node:
        if node.op_type == "Constant" and scales.intersection(node.output):
            tensors += [attribute.t for attribute in node.attribute if attribute.name == "value"]
    return float(abs(read_tensor(tensors[0], folder)).max(initial=0)) if tensors else None
