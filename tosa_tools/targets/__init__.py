"""Holds all that is known of each device: its features, its limits and its compiler's habits."""
