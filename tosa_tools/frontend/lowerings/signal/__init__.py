"""Lowerings of signal-processing operators."""
