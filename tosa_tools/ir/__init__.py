"""The TOSA graph in memory, a builder that checks as it emits, and the text dump."""
