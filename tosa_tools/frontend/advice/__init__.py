"""Suggests the options that would get a user past a conversion error."""
