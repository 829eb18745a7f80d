"""Holds what any program needs: errors, files, and running other programs."""
