"""Represents tensors whose length, or whose values, depend on how many elements a mask selects."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tosa_tools.frontend.errors import Unsupported
from tosa_tools.frontend.tensors.core import Tensor, constant, wrap
from tosa_tools.frontend.tensors.logic import where
from tosa_tools.frontend.tensors.tracing import ElementTracer
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import Array, DType
from tosa_tools.support.diagnostics import Diagnostic

SHAPED_BY_VALUES = "the shape of its result depends on run-time values"
OWN_ROW = -(2**31)


@dataclass(frozen=True, eq=False)
class Selection:
    mask: Tensor  # It has rank 1.
    diagnostic: Diagnostic  # Of the NonZero, for when a use of its result has no static form.
    count: Tensor | None = None  # Set if it selects just so many at the start. Its shape is [1].

    def same_as(self, other: "Selection") -> bool:
        if other is self:
            return True
        tracer = ElementTracer()
        return np.array_equal(tracer.ids(self.mask), tracer.ids(other.mask))


@dataclass(frozen=True, eq=False)
class Selected:
    """Stands for the slices of `dense` along `axis` that the mask selects."""

    dense: Tensor
    axis: int
    selection: Selection
    # Set for indices that come from `range(count)`. It is `dense` as a constant, with OWN_ROW
    # wherever an element is the number of its own slice among the selected ones.
    symbolic: Tensor | None = None

    @property
    def mask(self) -> Tensor:
        """Return the mask in a shape that broadcasts against `dense`."""
        return self.selection.mask.reshape(*with_size((1,) * self.dense.rank, self.axis, -1))

    def filled(self, fill: float) -> Tensor:
        return where(self.mask, self.dense, fill)


@dataclass(frozen=True, eq=False)
class Counted:
    """Stands for a shape. Where `is_count` is set, it holds the number of selected elements."""

    dense: Tensor  # A constant, with the mask's length in place of that number.
    is_count: Array
    selection: Selection


class NoStaticForm(Unsupported):
    """Signals that a node needs the true length of a selection. Its NonZero gets the blame."""

    def __init__(self, selection: Selection) -> None:
        super().__init__(SHAPED_BY_VALUES)
        self.diagnostic = selection.diagnostic


def as_counted(shape: Tensor, diagnose: Callable[[], Diagnostic]) -> Counted | None:
    """Recognise a run-time shape that is constant but for one entry: the sum of a mask.

    PyTorch's newer exporter counts the selected elements in that way.
    """
    tracer = ElementTracer()
    ids = tracer.ids(shape).ravel().tolist()
    sizes = [tracer.difference(element) for element in ids]
    if shape.rank != 1 or sizes.count(None) != 1:
        return None
    value, _ = tracer.locate(ids[sizes.index(None)])
    if value.size > 1 or not value.made_by("REDUCE_SUM"):
        return None
    while step := value.made_by("REDUCE_SUM", "RESHAPE"):
        value = step.inputs[0]
    cast = value.made_by("CAST")
    if cast is None or cast.inputs[0].dtype is not DType.BOOL or value.size < 2:
        return None
    selection = Selection(wrap(cast.inputs[0], bool).reshape(-1), diagnose())
    dense = constant([value.size if size is None else size for size in sizes], shape.dtype)
    return Counted(dense, np.array([size is None for size in sizes]), selection)
