"""Holds the passes, which rewrite the working graph but keep its results and its provenance."""
