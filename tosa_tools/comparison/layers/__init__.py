"""Compares two models tensor by tensor, and finds the node that introduces an error."""
