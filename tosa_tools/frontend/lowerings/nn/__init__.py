"""Lowers neural-network layers."""
