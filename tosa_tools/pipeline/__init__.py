"""Holds the options of a conversion, and the list of its stages."""
