"""ONNX's sequences and optionals. They exist only during conversion; TOSA sees their tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

from tosa_tools.frontend.errors import Unsupported
from tosa_tools.frontend.tensors import Tensor


@dataclass(frozen=True, eq=False)
class TensorList:
    tensors: tuple[Tensor, ...] = ()


class Absent:
    """An empty optional. A full one is simply what it holds."""


Item = Tensor | TensorList | Absent


def only_tensors(items: Sequence[Item], what: str) -> list[Tensor]:
    tensors = [item for item in items if isinstance(item, Tensor)]
    if len(tensors) < len(items):
        raise Unsupported(
            f"{what} cannot be a sequence or an empty optional: TOSA has only tensors"
        )
    return tensors


def plain_inputs(items: Sequence[Item | None]) -> list[Tensor | None]:
    """Those of a node that takes only tensors. None is an input that was left out."""
    return [None if item is None else only_tensors([item], "its input")[0] for item in items]
