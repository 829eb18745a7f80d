"""Warns of what will make a valid file slow on an NPU, or slow to compile."""

from collections.abc import Iterator

from tosa_tools.devices.ethos_u.cheap_forms import LARGE_GRAPH
from tosa_tools.ir.graph import Block, Graph, Operator, Value
from tosa_tools.ir.shuffle import invert
from tosa_tools.passes.layout.io import NHWC
from tosa_tools.spec.declaration import Trait
from tosa_tools.support.messages import Message, Option


def _nearest_transpose(value: Value, block: Block) -> Operator | None:
    """Follow an input forwards, or an output backwards, through what keeps its axes."""
    users = block.users() if value in block.inputs else None
    while True:
        if users is None:
            step = value.producer
        else:
            step = readers[0] if len(readers := users.get(value, [])) == 1 else None
        if step is None or step.kind == "TRANSPOSE":
            return step
        if not step.has(Trait.ELEMENTWISE) and step.kind not in ("PAD", "SLICE"):
            return None
        value = step.inputs[0] if users is None else step.output


def _transposed_to_nhwc(block: Block) -> list[str]:
    """Name the inputs and outputs whose TRANSPOSE would go if they were NHWC."""
    names = []
    for value in (*block.inputs, *block.outputs):
        if value.rank == len(NHWC) and (transpose := _nearest_transpose(value, block)):
            perms = tuple(transpose.attributes["perms"])
            if perms == (NHWC if value in block.inputs else invert(NHWC)):
                names.append(f"'{value.name}'")
    return names


def advice_on_cost(graph: Graph) -> Iterator[str]:
    ports = {**graph.record.inputs, **graph.record.outputs} if graph.record else {}
    is_nhwc = any(encoding.perm for encoding in ports.values())
    if not is_nhwc and (names := _transposed_to_nhwc(graph.main)):
        start = f"the NPU must transpose {', '.join(names)} on every run; "
        yield Message(start, Option("io_layout", "nhwc"), " would save that")
    count = sum(op.kind not in ("CONST", "CONST_SHAPE") for op in graph.operators())
    if count > LARGE_GRAPH:
        yield (
            f"the graph has {count:,} operators, and Vela may take many minutes to compile it; "
            "for a recurrent layer, convert fewer steps at a time and carry the states"
        )
