"""Turns the words of a command stream into commands."""
