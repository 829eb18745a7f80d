"""Runs a TOSA graph on stored or real values, with any executor."""
