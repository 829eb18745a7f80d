"""Checks the entry point, and the regions that COND_IF and WHILE_LOOP call."""

from collections import Counter
from collections.abc import Sequence

from tosa_tools.ir.graph import MAIN, Block, Graph, Operator, Value
from tosa_tools.spec.declaration import Demand
from tosa_tools.spec.types import DType
from tosa_tools.support.diagnostics import Code
from tosa_tools.validator.collector import Collector, Place
from tosa_tools.validator.structure import is_usable

Calls = dict[Block, list[tuple[Place, Block]]]


def check_regions(graph: Graph, collector: Collector) -> None:
    _check_names(graph, collector)
    by_name = graph.blocks_by_name()
    calls: Calls = {block: [] for block in graph.blocks}
    for block in graph.blocks:
        for index, operator in enumerate(block.operators):
            if operator.regions and operator.attributes:
                place = Place(block, index)
                callees = _check_call(place, operator, by_name, collector)
                calls[block] += [(place, callee) for callee in callees]
    _check_nesting(graph, calls, collector)


def _check_names(graph: Graph, collector: Collector) -> None:
    if graph.main.name != MAIN:
        message = f"is the first block, which must be named '{MAIN}'"
        collector.fail(Place(graph.main), Code.ENTRY_POINT, message)
    counts = Counter(block.region or block.name for block in graph.blocks)
    for block in graph.blocks:
        if (count := counts[name := block.region or block.name]) > 1:
            collector.fail(Place(block), Code.DUPLICATE_NAME, f"{count} regions are named '{name}'")


def _check_call(
    place: Place, operator: Operator, by_name: dict[str, Block], collector: Collector
) -> list[Block]:
    inputs, outputs = operator.inputs, operator.outputs
    if operator.kind == "WHILE_LOOP":
        _match(place, collector, "the loop", "output", outputs, inputs)
        outputs = inputs
    else:
        inputs = inputs[1:]
    callees = []
    for role, name in zip(operator.spec.attributes, operator.regions, strict=True):
        if (callee := by_name.get(name)) is None:
            collector.fail(
                place, Code.MISSING_REGION, f"{role} is '{name}', but there is none such"
            )
            continue
        callees.append(callee)
        who = f"{role} '{name}'"
        _match(place, collector, who, "input", callee.inputs, inputs)
        if role == "cond_graph":
            _check_condition(place, collector, who, callee.outputs)
        else:
            _match(place, collector, who, "output", callee.outputs, outputs)
    return callees


def _match(
    place: Place,
    collector: Collector,
    who: str,
    direction: str,
    found: Sequence[Value],
    wanted: Sequence[Value],
) -> None:
    if len(found) != len(wanted):
        message = f"{who} has {len(found)} {direction}s, but needs {len(wanted)}"
        collector.fail(place, Code.REGION_SIGNATURE, message)
        return
    for index, (one, other) in enumerate(zip(found, wanted, strict=True)):
        differs = one.dtype is not other.dtype or one.shape != other.shape
        if differs and is_usable(one) and is_usable(other):
            message = (
                f"{direction} {index} of {who} is {one.type_text}, but must be {other.type_text}"
            )
            collector.fail(place, Code.REGION_SIGNATURE, message, other.name)


def _check_condition(place: Place, collector: Collector, who: str, outputs: list[Value]) -> None:
    if len(outputs) != 1:
        collector.fail(
            place, Code.REGION_SIGNATURE, f"{who} has {len(outputs)} outputs, but needs 1"
        )
    elif is_usable(result := outputs[0]) and (result.dtype is not DType.BOOL or result.size != 1):
        message = f"{who} gives {result.type_text}, but must give one BOOL element"
        collector.fail(place, Code.REGION_SIGNATURE, message, result.name)


def _check_nesting(graph: Graph, calls: Calls, collector: Collector) -> None:
    """Check for recursive regions and for the nesting depth.

    The depth-first walk has its own stack, since a file may nest deeper than Python can recurse.
    """
    depths: dict[Block, int] = {}
    for start in graph.blocks:
        if start in depths:
            continue
        stack, active = [(start, iter(calls[start]))], {start}
        while stack:
            block, pending = stack[-1]
            for place, callee in pending:
                if callee in active:
                    message = f"calls '{callee.region or callee.name}', which leads back here"
                    collector.fail(place, Code.RECURSIVE_REGION, message)
                elif callee not in depths:
                    active.add(callee)
                    stack.append((callee, iter(calls[callee])))
                    break
            else:
                depths[block] = max((depths.get(c, 0) + 1 for _, c in calls[block]), default=0)
                active.remove(stack.pop()[0])
    for place, callee in calls[graph.main]:
        collector.demand(place, Demand("nesting", depths[callee] + 1, "the depth of its regions"))
