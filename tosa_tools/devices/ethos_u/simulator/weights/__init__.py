"""Decodes the streams of weights and of scales."""
