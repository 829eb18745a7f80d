"""Lowers signal-processing operators."""
