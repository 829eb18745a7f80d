"""Checks a graph, which may be wrong in any way, against the specification."""
