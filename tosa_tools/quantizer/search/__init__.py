"""Searches for the cheapest precisions that reach a signal-to-noise ratio."""
