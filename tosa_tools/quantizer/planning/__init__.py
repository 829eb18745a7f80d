"""Decides which precision each tensor gets."""
