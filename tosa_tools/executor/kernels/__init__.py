"""The kernels, by family. Importing a family registers it."""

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
