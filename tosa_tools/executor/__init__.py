"""Runs TOSA graphs with numpy."""
