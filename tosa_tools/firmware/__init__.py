"""Writes the C that firmware needs around a compiled model."""
