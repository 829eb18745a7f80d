"""Proves bounds on the integers that a tensor can hold, whatever the graph's inputs are."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType


class Interval(NamedTuple):
    low: int
    high: int

    @staticmethod
    def of_type(dtype: DType, unsigned: bool = False) -> "Interval":
        if dtype is DType.BOOL:
            return Interval(0, 1)
        return Interval(0, (1 << dtype.bits) - 1) if unsigned else Interval(*dtype.limits)

    def plus(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def minus(self, other: "Interval") -> "Interval":
        return Interval(self.low - other.high, self.high - other.low)

    def moved(self, offset: int) -> "Interval":
        return Interval(self.low + offset, self.high + offset)

    def clamped(self, low: int, high: int) -> "Interval":
        return Interval(*(min(max(end, low), high) for end in self))

    def is_within(self, other: "Interval") -> bool:
        return other.low <= self.low and self.high <= other.high

    def fits(self, dtype: DType) -> bool:
        return self.is_within(Interval.of_type(dtype))


def zero_points(rescale: Operator) -> tuple[int, int]:
    """Return a RESCALE's zero points. That of an unsigned input or output is read as unsigned."""
    before, after = (
        int(rescale.setting(at)[0]) % (1 << rescale.inputs[at].dtype.bits)
        if rescale.attributes[flag]
        else int(rescale.setting(at)[0])
        for at, flag in ((3, "input_unsigned"), (4, "output_unsigned"))
    )
    return before, after


def scale_factors(rescale: Operator) -> set[tuple[int, int]]:
    """Return the distinct pairs of multiplier and shift of a RESCALE."""
    return set(zip(rescale.setting(1).tolist(), rescale.setting(2).tolist(), strict=True))


def _hull(*ends: int) -> Interval:
    return Interval(min(ends), max(ends))


def _shifted(number: int, shift: int) -> int:
    """Shift to the right, rounding half up."""
    return (number + (1 << shift >> 1)) >> shift


def rescaled(rescale: Operator, x: Interval) -> Interval:
    """Return the bounds of a RESCALE's result before it saturates, given those of its input."""
    before, after = zero_points(rescale)
    if rescale.attributes["input_unsigned"] and x.low < 0:
        x = Interval.of_type(rescale.inputs[0].dtype, unsigned=True)
    pairs = product(x.moved(-before), scale_factors(rescale))
    ends = _hull(*(_shifted(end * multiplier, shift) for end, (multiplier, shift) in pairs))
    slack = int(rescale.attributes["rounding_mode"] != "SINGLE_ROUND")
    return ends.plus(Interval(after - slack, after + slack))


def _rescale(operator: Operator, x: Interval) -> Interval:
    stored = Interval.of_type(operator.output.dtype, operator.attributes["output_unsigned"])
    return rescaled(operator, x).clamped(*stored)


def _multiply(operator: Operator, a: Interval, b: Interval) -> Interval:
    return _hull(*(_shifted(x * y, int(operator.setting(2)[0])) for x, y in product(a, b)))


def _shift(operator: Operator, x: Interval, amount: Interval) -> Interval:
    pairs = list(product(x, amount.clamped(0, 31)))
    if operator.kind == "LOGICAL_LEFT_SHIFT":
        return _hull(*(end << by for end, by in pairs))
    return _hull(*(end >> by for end, by in pairs), *(_shifted(*pair) for pair in pairs))


def _divide(_: Operator, a: Interval, b: Interval) -> Interval:
    if b.low <= 0:
        return Interval(-max(map(abs, a)), max(map(abs, a)))
    return _hull(*(x // y if x >= 0 else -(-x // y) for x, y in product(a, b)))


def _negate(operator: Operator, x: Interval) -> Interval:
    return Interval(-x.high, -x.low).moved(sum(int(operator.setting(at)[0]) for at in (1, 2)))


def _table(operator: Operator, _: Interval, entries: Interval) -> Interval:
    gain = 128 if operator.output.dtype is DType.INT32 else 1
    return Interval(entries.low * gain, entries.high * gain)


def _convolve(operator: Operator, x: Interval, weights: Interval, bias: Interval) -> Interval:
    x, weights = (v.moved(-int(operator.setting(at)[0])) for at, v in ((3, x), (4, weights)))
    terms = operator.inputs[1].size // operator.output.shape[-1]
    peak = max(map(abs, x)) * max(map(abs, weights)) * terms
    return bias.plus(Interval(-peak, peak))


def _union(_: Operator, *operands: Interval) -> Interval:
    return _hull(*(end for operand in operands for end in operand))


def _length(operator: Operator) -> int:
    return int(operator.inputs[0].shape[operator.attributes["axis"]])


# Each gives the bounds of the exact result, from those of the operands that `sources_of` lists.
_RULES: dict[str, Callable[..., Interval]] = {
    "RESCALE": _rescale,
    "MUL": _multiply,
    "INTDIV": _divide,
    "TABLE": _table,
    "NEGATE": _negate,
    "ADD": lambda _, a, b: a.plus(b),
    "SUB": lambda _, a, b: a.minus(b),
    "ABS": lambda _, x: Interval(max(x.low, -x.high, 0), max(map(abs, x))),
    "CLZ": lambda *_: Interval(0, 32),
    "MAXIMUM": lambda _, a, b: Interval(max(a.low, b.low), max(a.high, b.high)),
    "MINIMUM": lambda _, a, b: Interval(min(a.low, b.low), min(a.high, b.high)),
    "CLAMP": lambda op, x: x.clamped(int(op.attributes["min_val"]), int(op.attributes["max_val"])),
    "REDUCE_SUM": lambda op, x: Interval(x.low * _length(op), x.high * _length(op)),
    "ARGMAX": lambda op: Interval(0, _length(op) - 1),
    **dict.fromkeys(("LOGICAL_LEFT_SHIFT", "ARITHMETIC_RIGHT_SHIFT"), _shift),
    **dict.fromkeys(("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D"), _convolve),
    **dict.fromkeys(("CAST", "SELECT", "GATHER", "SCATTER", "PAD", "CONCAT", "IDENTITY"), _union),
    **dict.fromkeys(("RESHAPE", "TRANSPOSE", "SLICE", "TILE", "REVERSE"), _union),
    **dict.fromkeys(("MAX_POOL2D", "REDUCE_MAX", "REDUCE_MIN"), _union),
}


def sources_of(operator: Operator) -> list[Value]:
    """Return the operands that the size of an operator's result depends on."""
    match operator.kind:
        case "PAD" | "SCATTER":
            return operator.inputs[::2]
        case "ARGMAX":
            return []
        case "TABLE":
            return operator.inputs
        case "SELECT":
            return operator.inputs[1:]
        case "GATHER":
            return operator.inputs[:1]
    return operator.inputs[:3] if operator.has(Trait.CONVOLUTION) else operator.data_inputs


class Bounds:
    """Gives the bounds of integer and boolean tensors by interval arithmetic, and remembers them.

    The graph must be valid, and its operators' settings constant.
    """

    def __init__(self) -> None:
        self._known: dict[Value, Interval] = {}

    def assume(self, value: Value, interval: Interval) -> None:
        """Take bounds that are known in some other way, before anything is derived from them."""
        self._known[value] = interval

    def __getitem__(self, value: Value) -> Interval:
        pending = [value]  # A recursion would be as deep as the graph.
        while pending:
            top = pending[-1]
            producer = None if top.variable else top.made_by(*_RULES)
            sources = sources_of(producer) if producer else []
            if top in self._known:
                pending.pop()
            elif top.data is not None:
                self._known[top] = Interval(int(np.min(top.data)), int(np.max(top.data)))
            elif producer is None or any(x.dtype.is_float for x in (top, *sources)):
                self._known[top] = Interval.of_type(top.dtype)
            elif missing := [source for source in sources if source not in self._known]:
                pending += missing
            else:
                exact = self.exact(producer)
                self._known[top] = exact if exact.fits(top.dtype) else Interval.of_type(top.dtype)
        return self._known[value]

    def exact(self, operator: Operator) -> Interval:
        """Return the bounds that an operator's result would have if it could not wrap."""
        return _RULES[operator.kind](operator, *(self[source] for source in sources_of(operator)))
