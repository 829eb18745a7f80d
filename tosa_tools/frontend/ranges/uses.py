"""Tells from how a model uses its integer inputs what they can be."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tosa_tools.frontend.facts import Index, Range
from tosa_tools.frontend.ranges.propagation import Propagation, only_moves
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType

_KEEP_EVERY_ELEMENT = ("CONCAT", "RESHAPE", "REVERSE", "TILE", "TRANSPOSE")


def valid_ranges(indices: Iterable[Index], wide: set[Value]) -> dict[Value, Range]:
    """Return ranges outside which an index is sure to be invalid, for the values it comes from."""
    found: dict[Value, Range] = {}
    pending = [(index.value, index.valid) for index in indices if not index.is_conditional]
    while pending:
        value, (low, high) = pending.pop()
        known = found.get(value, (-math.inf, math.inf))
        narrower = max(low, known[0]), min(high, known[1])
        if narrower != known and narrower[0] <= narrower[1]:
            found[value] = narrower
            pending += _operand_ranges(value, *narrower, value in wide)
    return found


def _operand_ranges(
    value: Value, low: float, high: float, is_wide: bool
) -> Iterator[tuple[Value, Range]]:
    if operator := value.made_by(*_KEEP_EVERY_ELEMENT):
        yield from ((x, (low, high)) for x in operator.data_inputs if x.data is None)
    # A product of int32 may wrap back into the range.
    elif operator := value.made_by("ADD", "SUB", *(["MUL"] if is_wide else [])):
        x, other = operator.inputs[:2]
        if other.data is None or x.data is not None:
            return
        least, most = int(other.data.min()), int(other.data.max())
        if operator.kind == "SUB":
            least, most = -most, -least
        if operator.kind == "MUL":
            if least == most > 0:
                yield x, (-(-low // most), high // most)
        elif x.size == 1:  # It meets every element of the constant.
            yield x, (low - least, high - most)
        else:
            yield x, (low - most, high - least)


def terms_of_indices(indices: Iterable[Index], propagation: Propagation) -> set[Value]:
    """Return the values that an index is a sum or a product of. They are small, as it is."""
    found = set(pending := [index.value for index in indices])
    for value in pending:
        if operator := value.producer:
            sources = propagation.sources(value)
            # A difference or a remainder may be small where its operands are not.
            is_offset = operator.kind == "SUB" and any(x.data is not None for x in sources)
            is_sum = is_offset or operator.kind in ("ADD", "MUL", "REDUCE_SUM")
            is_plain = only_moves(operator) or is_sum
            if is_plain and not propagation.has_formula(value):
                new = [x for x in sources if x not in found]
                found.update(new)
                pending += new
    return found


class Masks(NamedTuple):
    """Holds the int32 and int64 inputs that a model uses as masks."""

    certain: set[Value]  # It takes `1 - mask`.
    likely: set[Value]  # It tests them against 0 or 1, or weighs a layer's result with them.


def masks(main: Block) -> Masks:
    copies = {value: value for value in main.inputs if value.dtype is DType.INT32}
    found = Masks(set(), set())
    for operator in main.operators if copies else ():
        if not (read := {copies[x] for x in operator.inputs if x in copies}):
            continue
        first = operator.inputs[0]
        if first in copies and (operator.kind == "CAST" or operator.has(Trait.MOVEMENT)):
            copies[operator.output] = copies[first]
        if operator.kind == "SUB" and first.data is not None and (first.data == 1).all():
            found.certain.update(read)
        elif _is_test(operator) or (
            operator.kind == "MUL"
            and first.dtype.is_float
            and any(x.data is None and x not in copies for x in operator.inputs)
        ):
            found.likely.update(read)
    return found


def _is_test(operator: Operator) -> bool:
    if operator.kind not in ("EQUAL", "GREATER"):
        return operator.kind == "CAST" and operator.output.dtype is DType.BOOL
    return any(x.data is not None and np.isin(x.data, (0, 1)).all() for x in operator.inputs)
