"""Lowerings of control flow, sequences and optionals."""
