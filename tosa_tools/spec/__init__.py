"""Declares TOSA 1.0: its types, profiles and levels, and each operator exactly once."""
