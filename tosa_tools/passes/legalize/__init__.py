"""Exact rewrites of what an NPU's compiler refuses, or compiles badly."""

from tosa_tools.passes.legalize.order import adapt_to_target

__all__ = ["adapt_to_target"]
