"""Turns a network that is run on a sliding window into one step with states."""
