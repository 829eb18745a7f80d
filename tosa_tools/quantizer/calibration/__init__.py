"""Measures a float graph on samples of real data."""
