"""Turns a float graph into an integer one, whether its scales are given or measured."""
