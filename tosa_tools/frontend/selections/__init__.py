"""Converts `x[mask] = f(x[mask])`, in which only inner shapes depend on values.

NonZero's result is taken to list every position. Each node after it is lowered for all of them,
and the mask is applied where the results are written back or reduced.
"""
