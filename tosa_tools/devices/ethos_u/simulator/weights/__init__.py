"""Decodes the streams of weights."""
