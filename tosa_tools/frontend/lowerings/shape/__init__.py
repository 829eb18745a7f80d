"""Lowerings of operators that move, pick or reshape elements."""
