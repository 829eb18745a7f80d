"""Imports every family of kernels, which registers them."""

from tosa_tools.executor.kernels import (
    activation,
    arithmetic,
    conversion,
    convolution,
    image,
    matrix,
    movement,
    pooling,
    reduction,
)

__all__ = [
    "activation",
    "arithmetic",
    "conversion",
    "convolution",
    "image",
    "matrix",
    "movement",
    "pooling",
    "reduction",
]
