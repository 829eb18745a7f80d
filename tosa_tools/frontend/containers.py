"""Represents ONNX's sequences and optionals.

They exist only during conversion; the TOSA graph holds just the tensors inside them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tosa_tools.frontend.errors import Unsupported
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.selections import Counted, NoStaticForm, Selected


@dataclass(frozen=True, eq=False)
class TensorList:
    """Represents an ONNX sequence of tensors."""

    tensors: tuple[Tensor, ...] = ()


class Absent:
    """Represents an empty optional. An optional with a value is represented by that value."""


Item = Tensor | TensorList | Absent | Selected | Counted


def only_tensors(items: Sequence[Item], what: str) -> list[Tensor]:
    """Return the items as tensors, or raise Unsupported. `what` names them in the error."""
    tensors = [item for item in items if isinstance(item, Tensor)]
    for item in items:
        if isinstance(item, Selected | Counted):
            raise NoStaticForm(item.selection)
    if len(tensors) < len(items):
        raise Unsupported(
            f"{what} cannot be a sequence or an empty optional: TOSA has only tensors"
        )
    return tensors


def plain_inputs(items: Sequence[Item | None]) -> list[Tensor | None]:
    """Return a node's inputs, after checking that each is a tensor or None (an omitted input)."""
    return [None if item is None else only_tensors([item], "its input")[0] for item in items]
