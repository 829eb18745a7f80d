"""Predicts the noise and the cost of each precision, and orders the changes by them."""
