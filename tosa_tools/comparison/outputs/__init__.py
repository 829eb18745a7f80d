"""Compares the outputs of a reference and a candidate."""
