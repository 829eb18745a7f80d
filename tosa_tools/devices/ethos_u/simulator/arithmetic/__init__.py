"""Computes what the operations give."""
