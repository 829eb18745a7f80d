"""Holds the passes that merge, fold or remove operators."""
