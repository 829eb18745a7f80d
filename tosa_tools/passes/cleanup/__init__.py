"""Passes that merge, fold or remove operators."""
