"""Turns float weights into int8."""
