"""Reads and checks input data, in the formats that people save it in."""
