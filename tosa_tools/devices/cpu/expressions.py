"""Describes a tensor's elements as an expression, so that one loop can compute many operators."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from tosa_tools.devices.cpu.memory import UNBOUNDED, Bounds, View
from tosa_tools.devices.cpu.syntax import literal
from tosa_tools.spec.types import DType, Shape

SELECT = "{0} ? {1} : {2}"
SAME = "{0}"  # The conversion to the expression's type is implied.


@dataclass(frozen=True, eq=False)
class Expression:
    """Is C with `{0}` for an operand, or else a view's element, which an operand may offset.

    Equal expressions are one object.
    """

    dtype: DType
    formula: str
    operands: tuple["Expression", ...]
    view: View | None
    depth: int
    bounds: Bounds  # They hold for any input, so an index within them needs no check.

    @property
    def is_stored(self) -> bool:
        """Return whether it takes no work, as a view or a number."""
        return not self.operands

    @cached_property
    def views(self) -> tuple[View, ...]:
        inner = (view for operand in self.operands for view in operand.views)
        return tuple(dict.fromkeys([*filter(None, [self.view]), *inner]))


_MADE = WeakValueDictionary[Hashable, Expression]()


def apply(
    dtype: DType,
    formula: str,
    *operands: Expression,
    view: View | None = None,
    bounds: Bounds = UNBOUNDED,
) -> Expression:
    depth = 1 + max((operand.depth for operand in operands), default=0)
    if dtype.is_integer and not dtype.limits[0] <= bounds[0] <= bounds[1] <= dtype.limits[1]:
        bounds = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max  # It may have wrapped.
    made = Expression(dtype, formula, operands, view, depth, bounds)
    return _MADE.setdefault((dtype, formula, view, *operands), made)


def number(value: float, dtype: DType) -> Expression:
    return apply(dtype, literal(value, dtype), bounds=(value, value))


def load(view: View, *offset: Expression) -> Expression:
    if (data := view.buffer.data) is not None and data.size == 1:
        return number(data.item(), view.buffer.dtype)
    return apply(view.buffer.dtype, "", *offset, view=view, bounds=view.buffer.bounds)


def in_order(root: Expression) -> list[Expression]:
    """List each part once, after its operands."""
    found: dict[Expression, None] = {}

    def add(part: Expression) -> None:
        if part not in found:
            for operand in part.operands:
                add(operand)
            found[part] = None

    add(root)
    return [*found]


@dataclass(frozen=True)
class Tensor:
    element: Expression  # All its views have this shape.
    shape: Shape

    @staticmethod
    def of(view: View) -> "Tensor":
        return Tensor(load(view), view.shape)

    @property
    def dtype(self) -> DType:
        return self.element.dtype

    @property
    def view(self) -> View | None:
        """Return the view, if it is nothing more."""
        return self.element.view if self.element.is_stored else None

    def views(self) -> Iterator[View]:
        yield from self.element.views

    def moved(self, move: Callable[[View], View | None], shape: Shape) -> "Tensor | None":
        """Move every view alike. Return None if one of them cannot be."""
        views, parts = {x: move(x) for x in self.element.views}, dict[Expression, Expression]()
        if None in views.values():
            return None
        for x in in_order(self.element):
            operands = (parts[operand] for operand in x.operands)
            view = x.view and views[x.view]
            parts[x] = apply(x.dtype, x.formula, *operands, view=view, bounds=x.bounds)
        return Tensor(parts[self.element], shape)
