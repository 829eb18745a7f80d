"""Runs two forms of a model on the same inputs, and judges how far apart they are."""
