"""Measures the least and the largest positive element of some tensors."""

from collections.abc import Iterable

from tosa_tools.ir.graph import Value
from tosa_tools.ir.quant_params import INFINITE, Range
from tosa_tools.spec.types import Array


class SpanObserver:
    def __init__(self, values: Iterable[Value]) -> None:
        self._wanted = set(values)
        self.seen: dict[Value, Range] = {}

    def __call__(self, value: Value, data: Array) -> None:
        if value in self._wanted and (positive := data[(data > 0) & (data < INFINITE)]).size:
            span = Range.of(positive)
            self.seen[value] = self.seen.get(value, span).joined(span)
