"""Draws seeded inputs that are valid for a model."""
