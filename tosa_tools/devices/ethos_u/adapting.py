"""Rewrites a TOSA file that was not converted for an NPU, or not by this release."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from tosa_tools.devices.ethos_u.remedies.remedies import avoid_hazards, copied
from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.ir.budget import Limits, counting, limited
from tosa_tools.ir.builder import Builder
from tosa_tools.ir.cloning import working_copy
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.passes.rewriting import run_passes
from tosa_tools.support.diagnostics import Code
from tosa_tools.support.errors import TosaToolsError
from tosa_tools.validator.checks import validate_graph


def adapted(graph: Graph, target: EthosU) -> Graph:
    """Return a graph with the same interface and results that suits the target, or refuse it."""
    if not (errors := validate_graph(graph, device=target).errors):
        return graph
    is_integer = not any(operator.touches_floats for operator in graph.operators())
    if is_integer and all(error.code is Code.TARGET for error in errors):
        stored = sum(x.data.nbytes for b in graph.blocks for x in b.values if x.data is not None)
        # The file's own faults say more than a rewrite's.
        with suppress(TosaToolsError), limited(Limits(stored=stored)), counting(graph.operators()):
            copy, _ = working_copy(graph)
            target.legalize(copy)
            run_passes(copy, partial(avoid_hazards, target.npu))
            if validate_graph(rewritten := finalize(copy), device=target).ok:
                return rewritten
    target.require_suited(graph)
    return graph


def with_copies(graph: Graph, values: Iterable[Value]) -> Graph:
    """Make all that reads these values of the main block read a copy."""
    working, twins = working_copy(graph)
    block = working.main
    for x in (twins[value] for value in dict.fromkeys(values) if not value.variable):
        builder = Builder(*(x.producer.origins if x.producer else ()))
        copy = copied(builder, x)
        for operands in (block.outputs, *(operator.inputs for operator in block.operators)):
            operands[:] = [copy if value is x else value for value in operands]
        place = block.operators.index(x.producer) + 1 if x.producer else 0
        block.operators[place:place] = builder.operators
    return finalize(working)
