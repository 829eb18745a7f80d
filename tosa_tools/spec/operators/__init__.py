"""Collects the declarations of the 75 operators of TOSA 1.0.2, by name."""

from tosa_tools.spec.operators import (
    control,
    conversion,
    elementwise,
    movement,
    reduction,
    tensor,
    windowed,
)

OPERATORS = {
    spec.name: spec
    for family in (windowed, tensor, elementwise, reduction, movement, conversion, control)
    for spec in family.DECLARED
}
