"""Holds the functions that users call, a file each."""
