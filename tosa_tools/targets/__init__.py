"""Describes each target device: its features, its limits and how its compiler behaves."""
