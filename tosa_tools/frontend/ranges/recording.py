"""Records for which inputs a graph is right, or refuses it."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from tosa_tools.frontend.facts import Facts, Range
from tosa_tools.frontend.ranges.checks import int64_checks, live_operators
from tosa_tools.frontend.ranges.float64 import Float64Part
from tosa_tools.frontend.ranges.search import RangeSearch
from tosa_tools.frontend.ranges.slices import SlicePlan
from tosa_tools.ir.graph import Graph
from tosa_tools.support.errors import cannot_convert


def record_ranges(
    graph: Graph,
    facts: Facts,
    plan: SlicePlan,
    declared: Mapping[str, Range],
    typed_ports: Collection[str],
) -> None:
    """Give each input its range in the record. The user has chosen the types of `typed_ports`."""
    record = graph.record
    assert record
    operators = live_operators(graph) if facts.wide else []
    ports = record.inputs | record.outputs
    allowed = {
        value
        for name, value in graph.named_ports()
        if name in typed_ports and ports[name].onnx_dtype == "float64"
    }
    float64 = Float64Part(graph, operators, facts, allowed)
    checks = [*int64_checks(operators, facts), *float64.checks(), *plan.checks]
    search = RangeSearch(graph, facts, declared, [*facts.indices, *plan.indices], checks)
    failed = search.refused()
    refusals = search.diagnostics(failed) if failed else float64.diagnostics(declared)
    if refusals := plan.refusals + refusals:
        raise cannot_convert(refusals)
    for name, ends in search.recorded().items():
        record.inputs[name] = replace(record.inputs[name], range=ends)
