"""Calibration, and the one road from a float graph with scales to an integer graph."""
