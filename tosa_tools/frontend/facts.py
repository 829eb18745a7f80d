"""Holds what lowerings know of run-time values, for the checks that follow the walk.

TOSA's operators do not say that a value has 64 bits in ONNX, or that it is an index.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tosa_tools.ir.bounds import Bounds
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.provenance import Origin
from tosa_tools.support.diagnostics import Diagnostic

Range = tuple[float, float]  # The lowest and the highest value.


class Formula(NamedTuple):
    """Gives a result's range where following its operators one by one would overstate it."""

    operands: tuple[Value, ...]
    result_range: Callable[..., Range]  # It takes the range of each operand.


class Index(NamedTuple):
    """Says that ONNX defines no result once an element of `value` leaves the `valid` range."""

    value: Value
    valid: Range
    is_conditional: bool  # It is read in a branch or a loop, so perhaps never.


class LargeComparison(NamedTuple):
    """Says that `value` is compared with a constant that does not fit 32 bits."""

    value: Value
    constant: int
    origin: Origin


class SliceKey(NamedTuple):
    """Identifies one axis of a Slice node, in any walk of the model."""

    outer_result: str  # Of the main graph's node that is the Slice, or has it in its body.
    result: str
    axis: int


class MovingSlice(NamedTuple):
    """Describes a slice of fixed length whose start is known only at run time."""

    key: SliceKey
    origin: Origin
    start: Value
    length: int
    size: int  # Of the axis.
    # The starts at which it has its full length: from the front, and perhaps from the end.
    inside: tuple[Range, ...]
    is_conditional: bool
    can_be_masked: bool


@dataclass
class Facts:
    # These tell a walk what to do with moving slices.
    masked: Mapping[SliceKey, Diagnostic] = field(default_factory=dict)  # Each with its refusal.
    trial_lengths: Mapping[SliceKey, int] = field(default_factory=dict)

    any_input: Bounds = field(default_factory=Bounds)
    declared_input: Bounds = field(default_factory=Bounds)  # Within the ranges that the user gave.
    wide: set[Value] = field(default_factory=set)  # Results that ONNX computes in 64 bits.
    rounded: set[Value] = field(default_factory=set)  # The model casts them from float64 itself.
    running_sums: set[Value] = field(default_factory=set)
    corrections: set[Value] = field(default_factory=set)  # They only mend a last digit.
    formulas: dict[Value, Formula] = field(default_factory=dict)
    trip_limits: dict[Operator, Value] = field(default_factory=dict)  # Of WHILE_LOOPs.
    indices: list[Index] = field(default_factory=list)
    large_comparisons: list[LargeComparison] = field(default_factory=list)
    slices: list[MovingSlice] = field(default_factory=list)
