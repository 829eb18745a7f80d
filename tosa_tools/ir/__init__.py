"""Defines the in-memory TOSA graph, and the tools that build, edit and print it."""
