"""Searches with Vela in the loop, for one accelerator and its budgets."""
