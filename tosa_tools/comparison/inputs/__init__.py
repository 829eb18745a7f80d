"""Provides the inputs of a comparison."""
