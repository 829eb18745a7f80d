"""Rewrites of a draft that keep its results and its provenance."""
