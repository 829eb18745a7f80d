"""Lowers control flow, sequences and optionals."""
