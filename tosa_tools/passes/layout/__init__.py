"""Passes that remove transposes and reshapes."""
