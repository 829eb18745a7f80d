"""The passes, in the order that they run."""

from tosa_tools.ir.graph import Graph
from tosa_tools.passes.dead_code import remove_dead_code

PASSES = (remove_dead_code,)


def optimise(graph: Graph) -> None:
    for block in graph.blocks:
        for run_pass in PASSES:
            run_pass(block)
