"""Finds out what holds for a float graph: its functions, ranges and quantised consumers."""
