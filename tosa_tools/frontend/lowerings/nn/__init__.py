"""Lowerings of neural-network layers."""
