"""Reads TOSA 0.80 as a 1.0 graph. Nothing outside this folder knows the older form."""
