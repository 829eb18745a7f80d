"""Holds the passes that remove transposes and reshapes."""
