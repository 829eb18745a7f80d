"""Holds all that is known of each device, a folder each."""
