"""The 75 operators of TOSA 1.0.2, by name."""

from tosa_tools.spec.declaration import OperatorSpec
from tosa_tools.spec.operators import (
    control,
    conversion,
    draft,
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
_WITH_DRAFTS = OPERATORS | {spec.name: spec for spec in draft.DECLARED}


def spec_of(name: str) -> OperatorSpec:
    """The declaration of a TOSA operator, or of one that exists only during conversion."""
    return _WITH_DRAFTS[name]
