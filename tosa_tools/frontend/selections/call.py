"""Describes a node that reads a selection, for the rules that lower it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tosa_tools.frontend.containers import Item
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.selections import Counted, NoStaticForm, Selected, Selection

Results = Sequence[Item | None]


@dataclass(frozen=True)
class SelectionCall:
    op_type: str
    opset: int
    inputs: Sequence[Item | None]
    attributes: Mapping[str, Any]
    lower: Callable[[Sequence[Item | None]], list[Item | None]]  # The node's own lowering.

    @property
    def selections(self) -> list[Selection]:
        return [x.selection for x in self.inputs if isinstance(x, Selected | Counted)]

    @property
    def selection(self) -> Selection:
        return self.selections[0]

    def need(self, condition: object) -> None:
        if not condition:
            raise NoStaticForm(self.selection)

    def selected(self, index: int) -> Selected:
        """Return an input that must be a selection."""
        if not isinstance(x := self.inputs[index], Selected):
            raise NoStaticForm(self.selection)
        return x

    def plain(self, index: int) -> Tensor:
        """Return an input that must be an ordinary tensor."""
        if not isinstance(x := self.inputs[index], Tensor):
            raise NoStaticForm(self.selection)
        return x

    def only_first(self) -> Selected:
        """Return the first input, which must be the only one that is a selection."""
        self.need(len(self.selections) == 1)
        return self.selected(0)

    def dense(self, replaced: Mapping[int, Tensor] | None = None) -> list[Tensor]:
        """Lower the node for every position, with some inputs replaced."""
        inputs = [x.dense if isinstance(x, Selected | Counted) else x for x in self.inputs]
        for index, x in (replaced or {}).items():
            inputs[index] = x
        return [x for x in self.lower(inputs) if isinstance(x, Tensor)]

    def along(self, axis: int, replaced: Mapping[int, Tensor] | None = None) -> list[Selected]:
        """Lower the node, and return its results as selections along `axis`.

        A negative axis counts from the end.
        """
        return [Selected(x, x.axis(axis), self.selection) for x in self.dense(replaced)]

    def axes(self, index: int, x: Tensor) -> list[int] | None:
        """Return the axes of `x` that an input names, or else the attribute `axes`."""
        is_input = len(self.inputs) > index and self.inputs[index] is not None
        named = self.plain(index).integers("axes") if is_input else self.attributes.get("axes")
        return [x.axis(axis) for axis in named] if named else None
