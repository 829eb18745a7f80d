"""Writes the HTML report, a single self-contained page."""
