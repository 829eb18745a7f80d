"""Suggests the option that would get a user past a conversion error."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from onnx import NodeProto

from tosa_tools.frontend.containers import Item, TensorList
from tosa_tools.frontend.errors import NotConstant, Unsupported
from tosa_tools.frontend.protos import names_read
from tosa_tools.frontend.tensors import MAX_RANK, Tensor
from tosa_tools.ir.graph import Value
from tosa_tools.messages import Message, Option, Placeholder

# An input with more elements is data, which nobody would want to turn into a constant.
_LARGEST_SETTING = 64
_MOST_CUTS = 12


def hint_for(error: Unsupported) -> str | None:
    """Return the error's own hint, or suggest which graph inputs to turn into constants."""
    if not error.hint and isinstance(error, NotConstant):
        roots = _roots(error.value)
        if all(root.name and root.size <= _LARGEST_SETTING for root in roots):
            values = {root.name: Placeholder("VALUE") for root in roots}
            return Message("fix it with ", Option("constants", values))
    return error.hint


def cut_hint(
    nodes: Sequence[NodeProto],
    refused: Collection[str],
    items: Mapping[str, Item | None],
    outputs: Iterable[str],
) -> str | None:
    """Suggest outputs that cut the model just before its unsupported nodes.

    The suggested tensors convert, and hold everything that the rest of the model needs from the
    convertible part. `nodes` are in topological order, and `refused` names the outputs of the
    unsupported nodes.
    """
    lost = {*refused, *(name for name, item in items.items() if item is None)}
    needed = list(outputs)
    for node in nodes:
        if not lost.isdisjoint(read := names_read(node)) or not lost.isdisjoint(node.output):
            lost.update(filter(None, node.output))
            needed += [*node.input, *sorted(read)]
    producers = {name: node for node in nodes for name in node.output if name}
    cuts: dict[str, None] = {}
    for name in needed:
        if name in producers and name not in lost:
            item = items[name]
            if isinstance(item, Tensor) and item.data is None and item.rank <= MAX_RANK:
                cuts[name] = None
            elif isinstance(item, TensorList):
                needed += sorted(names_read(producers.pop(name)))
    option = Option("outputs", list(cuts)[:_MOST_CUTS])
    return Message("to cut the model before it, use ", option) if cuts else None


def _roots(value: Value) -> list[Value]:
    """Return the graph inputs that a value is computed from."""
    found, seen = [value], {value}
    for item in found:
        for source in item.producer.inputs if item.producer else ():
            if source.data is None and source not in seen:
                seen.add(source)
                found.append(source)
    return [item for item in found if item.producer is None]
