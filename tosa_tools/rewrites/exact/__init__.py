"""Rewrites an integer graph into one that an NPU runs faster, with the same bits in each result."""
