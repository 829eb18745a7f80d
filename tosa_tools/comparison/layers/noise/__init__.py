"""Measures how much error the rounding inside a layer can explain, by perturbing it."""
