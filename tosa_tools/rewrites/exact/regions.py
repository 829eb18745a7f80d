"""Finds runs of operators on feature maps, which can be transposed or cut along the width."""

from collections import Counter
from collections.abc import Callable, Iterator

from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.rewrites.exact.windows import WINDOWED
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType


def is_spatial(operator: Operator) -> bool:
    """Return whether each result depends on a fixed neighbourhood in an NHWC tensor."""
    if len(operator.outputs) != 1 or operator.output.rank != 4 or operator.is_stateful:
        return False
    if operator.kind in WINDOWED:
        return all(value.data is not None for value in operator.inputs[1:])
    is_moved = operator.kind in ("SLICE", "PAD", "CONCAT")
    return is_moved or operator.kind == "RESCALE" or operator.has(Trait.ELEMENTWISE)


def maps_of(operator: Operator) -> list[Value]:
    """Return the operands of a spatial operator that have pixels."""
    return (
        operator.inputs[:1]
        if operator.kind in WINDOWED
        else [x for x in operator.inputs if x.rank == 4]
    )


def largest_regions(
    editor: Editor, admits: Callable[[Operator], bool] = bool
) -> Iterator[list[Operator]]:
    """Yield groups of spatial operators with one result each, in the order of the block."""
    order = {
        op: at for at, op in enumerate(editor.block.operators) if is_spatial(op) and admits(op)
    }
    taken: set[Operator] = set()
    for last in reversed(order):
        if last in taken or last.output.dtype is DType.INT48:
            continue
        region, reads = [last], Counter[Value]()
        for operator in region:
            for x in maps_of(operator):
                reads[x] += 1
                if x.producer and x.producer in order and reads[x] == editor.use_count(x):
                    region.append(x.producer)
        taken.update(region)
        yield sorted(region, key=order.__getitem__)
