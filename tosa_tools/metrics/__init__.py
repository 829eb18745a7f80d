"""Defines how accurate an output is, and how accurate it must be."""
