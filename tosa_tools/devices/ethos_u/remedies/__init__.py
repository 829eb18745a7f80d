"""Rewrites the hazards that `hazards/` finds, without changing any result."""
