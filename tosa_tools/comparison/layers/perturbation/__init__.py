"""Measures how much error a layer's rounding can cause, by running the layer again perturbed.

It goes by what each TOSA operator means, and recognises no sequence of operators.
"""
