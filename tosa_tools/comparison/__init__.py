"""Runs a reference and a candidate on the same inputs, and measures how their results differ."""
