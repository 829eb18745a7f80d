"""Finds valid combinations of operators that Vela miscompiles, or crashes on."""
