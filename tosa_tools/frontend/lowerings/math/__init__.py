"""Lowers arithmetic, logic, reductions and linear algebra."""
