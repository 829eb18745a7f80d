"""Emits INT32 arithmetic for the rules that replace operators which an NPU lacks."""

import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np

from tosa_tools.ir.bounds import Bounds, Interval
from tosa_tools.ir.builder import Builder, constant, filled
from tosa_tools.ir.graph import Value
from tosa_tools.spec.types import DType

# What a RESCALE with a scale of one may be given.
RESCALABLE = Interval(-(1 << 29), (1 << 29) - 1)
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "ADD": python.add,
    "SUB": python.sub,
    "MUL": python.mul,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "LOGICAL_LEFT_SHIFT": python.lshift,
}


class Integers:
    """Folds constants, and leaves out what the bounds show to be needless."""

    def __init__(self, builder: Builder, bounds: Bounds) -> None:
        self.builder, self.bounds = builder, bounds

    def apply(self, kind: str, a: Value | int, b: Value | int) -> Value:
        """Emit a binary operator. At least one operand is a tensor, and both have its type."""
        like = a if isinstance(a, Value) else b
        assert isinstance(like, Value)
        a, b = (v if isinstance(v, Value) else filled(v, like.dtype, like.rank) for v in (a, b))
        if a.data is not None and b.data is not None:
            return constant(_FOLDS[kind](a.data.astype(np.int64), b.data), DType.INT32)
        return self.builder.multiply(a, b) if kind == "MUL" else self.builder.emit(kind, a, b)

    def plus(self, x: Value, number: int) -> Value:
        return self.apply("ADD", x, number) if number else x

    def clamped(self, x: Value, limits: Interval) -> Value:
        if self.bounds[x].low < limits.low:
            x = self.apply("MAXIMUM", x, limits.low)
        return self.apply("MINIMUM", x, limits.high) if self.bounds[x].high > limits.high else x

    def converted(self, x: Value, dtype: DType) -> Value:
        """Change the type, saturating where the new one is narrower."""
        if x.data is not None:
            return constant(x.data.astype(np.int64).clip(*dtype.limits), dtype)
        if dtype.bits >= x.dtype.bits:
            return self.builder.cast(x, dtype)
        return self.builder.rescale(self.clamped(x, RESCALABLE), dtype)

    def rounded_shift(self, x: Value, amount: Value) -> Value:
        return self.builder.emit("ARITHMETIC_RIGHT_SHIFT", x, amount, round=True)
