"""Exact rewrites of what a device's compiler refuses, or compiles badly."""

from tosa_tools.ir.graph import Graph
from tosa_tools.spec.targets import Target


def adapt_to_target(graph: Graph, target: Target) -> None:
    """Runs on the draft, before it is quantised."""
