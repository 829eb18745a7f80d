"""Applies the specification to a graph that may be wrong in any way."""
