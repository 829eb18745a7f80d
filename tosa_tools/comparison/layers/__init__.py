"""Compares two models tensor by tensor, and finds the node that makes an error of its own."""
