"""Translates a TOSA graph to C99, which needs no allocation and no library but libm."""
