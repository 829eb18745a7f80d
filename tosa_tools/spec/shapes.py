"""Provides arithmetic on one axis of a shape."""

from math import prod

from tosa_tools.spec.types import Shape


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Return the shape with one dimension replaced by none, one or several."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def sizes_around(shape: Shape, axis: int) -> Shape:
    """Collapse a shape to three sizes: everything before the axis, the axis, everything after."""
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])
