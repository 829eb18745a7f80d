"""Rewrites a float graph into one that is better to quantise."""
