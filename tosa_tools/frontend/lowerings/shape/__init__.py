"""Lowers the operators that move, pick or reshape elements."""
