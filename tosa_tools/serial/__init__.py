"""Reads and writes the TOSA wire format, from the files in `schema/`. No other code knows it."""
