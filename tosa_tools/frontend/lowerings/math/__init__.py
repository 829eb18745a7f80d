"""Lowerings of arithmetic, logic, reductions and linear algebra."""
