"""Proves facts about run-time tensors by following their elements back through the graph."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Hashable

import numpy as np

from tosa_tools.frontend.tensors.core import Tensor, builder
from tosa_tools.ir.builder import constant, shape_constant
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.types import Array, DType

_MOVEMENT = ("CONCAT", "RESHAPE", "REVERSE", "SLICE", "TILE", "TRANSPOSE")
_ISOLATED = ("ADD", "MAXIMUM", "MINIMUM", "MUL", "SUB")
# These limit the search. A fact that lies deeper is not proven.
_DEEPEST_MOVEMENT, _DEEPEST_FORMULA, _DEEPEST_SUM = 16, 4, 12
_LARGEST_COMPARED = 4096
MOST_TRACED = 1 << 25  # Elements of one tensor.

# A whole number, as the coefficient of each element's id. None stands for the number 1.
_Sum = dict[int | None, int]


class ElementTracer:
    """Gives each element an id. Elements with the same id hold the same value.

    `transparent` names elementwise operators that count as leaving the values as they are.
    """

    def __init__(self, transparent: Collection[str] = ()) -> None:
        self._transparent = transparent
        self._first_ids: dict[Hashable, int] = {}
        self._sources: list[Value] = []
        self._starts = [0]
        self._ids: dict[Value, Array] = {}
        self._sums: dict[int, _Sum] = {}

    def ids(self, x: Tensor) -> Array:
        return self._trace(x.value if x.source is None else x.source).reshape(x.shape)

    def _trace(self, value: Value, depth: int = 0) -> Array:
        if value not in self._ids:
            operator = value.made_by(*_MOVEMENT, *self._transparent)
            is_small = operator and all(x.size <= MOST_TRACED for x in operator.inputs)
            if operator and is_small and depth < _DEEPEST_MOVEMENT:
                parts = [self._trace(part, depth + 1) for part in operator.data_inputs]
                self._ids[value] = _moved(operator, parts)
            else:
                self._ids[value] = self._new_ids(value)
        return self._ids[value]

    def _new_ids(self, value: Value) -> Array:
        key = _formula(value, 0)
        if key not in self._first_ids:
            self._first_ids[key] = self._starts[-1]
            self._sources.append(value)
            self._starts.append(self._starts[-1] + value.size)
        return np.arange(value.size).reshape(value.shape) + self._first_ids[key]

    def difference(self, first: int, second: int | None = None) -> int | None:
        """Return one element less another, or less nothing, if that is a fixed whole number."""
        total = _plus(self._sum(first), {} if second is None else self._sum(second), -1)
        return None if total.keys() - {None} or self._has_fractions else total.get(None, 0)

    @property
    def _has_fractions(self) -> bool:
        """Return whether a sum has a float term, whose rounding would make a length vary."""
        opaque = (element for element, terms in self._sums.items() if element in terms)
        return any(self.locate(element)[0].dtype.is_float for element in opaque)

    def locate(self, element: int) -> tuple[Value, int]:
        """Return the value that first holds an element, and the flat index there."""
        index = bisect_right(self._starts, element) - 1
        return self._sources[index], element - self._starts[index]

    def isolated(self, element: int, depth: int = 0) -> Value:
        """Emit operators that compute this element alone, and return their result.

        Its range is then its own, and not that of all the elements that are computed with it.
        """
        value, index = self.locate(element)
        if value.data is not None:
            return constant(value.data.flat[index], value.dtype)
        if value.size == 1:
            return value
        operator, build = value.made_by(*_ISOLATED), builder()
        if operator is None or depth > _DEEPEST_FORMULA or value.size > _LARGEST_COMPARED:
            row = build.reshape(value, (value.size,))
            return build.emit("SLICE", row, shape_constant([index]), shape_constant([1]))
        elements = (
            int(np.broadcast_to(self._trace(x), value.shape).flat[index])
            for x in operator.data_inputs
        )
        operands = [build.reshape(self.isolated(x, depth + 1), ()) for x in elements]
        inputs = *operands, *operator.inputs[len(operands) :]
        return build.emit(operator.kind, *inputs, dtype=value.dtype, **operator.attributes)

    def _sum(self, element: int, depth: int = 0) -> _Sum:
        if element not in self._sums:
            found = self._expand(*self.locate(element), depth)
            self._sums[element] = {element: 1} if found is None else found
        return self._sums[element]

    def _expand(self, value: Value, index: int, depth: int) -> _Sum | None:
        if value.data is not None:
            number = float(value.data.flat[index])
            return {None: int(number)} if number.is_integer() else None
        operator = value.made_by("ADD", "SUB", "MUL", "CAST")
        if not operator or depth > _DEEPEST_SUM or value.dtype not in (DType.INT32, DType.FP32):
            return None
        if value.size > _LARGEST_COMPARED:
            return None
        if operator.kind == "CAST" and not operator.inputs[0].dtype.is_integer:
            return None
        first, *others = (
            self._sum(int(np.broadcast_to(self._trace(x), value.shape).flat[index]), depth + 1)
            for x in operator.inputs[:2]
        )
        if operator.kind == "CAST":
            return first
        if operator.kind != "MUL":
            return _plus(first, others[0], 1 if operator.kind == "ADD" else -1)
        for factor, terms in ((first, others[0]), (others[0], first)):
            if factor.keys() <= {None}:
                return _plus({}, terms, factor.get(None, 0))
        return None


def _plus(first: _Sum, second: _Sum, factor: int) -> _Sum:
    total = Counter(first)
    total.update({key: factor * number for key, number in second.items()})
    return {key: number for key, number in total.items() if number}


def _formula(value: Value, depth: int) -> Hashable:
    """Return a key that is equal for values that the same operators compute from the same data."""
    if value.data is not None and value.size <= _LARGEST_COMPARED:
        return value.dtype, value.shape, value.data.tobytes()
    operator = value.producer
    if operator is None or len(operator.outputs) > 1 or depth > _DEEPEST_FORMULA:
        return value
    operands = (_formula(operand, depth + 1) for operand in operator.inputs)
    return operator.kind, value.dtype, *operator.attributes.items(), *operands


def _moved(operator: Operator, parts: list[Array]) -> Array:
    first, about = parts[0], operator.attributes
    match operator.kind:
        case "CONCAT":
            return np.concatenate(parts, about["axis"])
        case "REVERSE":
            return np.flip(first, about["axis"])
        case "SLICE":
            starts, sizes = operator.setting(1), operator.setting(2)
            return first[tuple(map(slice, starts, starts + sizes))]
        case "TILE":
            return np.tile(first, [*map(int, operator.setting(1))])
        case "TRANSPOSE":
            return first.transpose(about["perms"])
    return first.reshape(operator.output.shape)
