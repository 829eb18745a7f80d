"""Replaces float operators by integer ones."""
