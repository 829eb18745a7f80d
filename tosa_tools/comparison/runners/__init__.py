"""Runs the reference and the candidate of a comparison."""
