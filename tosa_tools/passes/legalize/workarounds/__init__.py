"""Rewrites the hazards that `targets/hazards/` finds, without changing any result."""
