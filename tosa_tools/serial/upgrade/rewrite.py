"""Gives an upgrade rule access to one 0.80 operator, and the means to emit its 1.0 form."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tosa_tools.ir.builder import DEFAULT_ATTRIBUTES, constant, shape_constant
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.qdq import spec_of
from tosa_tools.serial import elements
from tosa_tools.serial.schema import Table
from tosa_tools.spec.types import DType, Shape
from tosa_tools.support.diagnostics import Code

_MAX_SETTING = 1 << 12  # Entries of an operand that is copied; TABLE's 513 are the most in use.


class UpgradeError(Exception):
    """The operator is invalid, or has no 1.0 form. It is reported as a diagnostic."""

    def __init__(self, code: Code, message: str, value: Value | None = None) -> None:
        super().__init__(message)
        self.code, self.tensor = code, value.name if value else None


@dataclass
class OldBlock:
    """Holds a 0.80 block, with the information that its values and operators cannot store."""

    block: Block
    tables: dict[Operator, tuple[str, Table]]
    unsigned: set[Value]  # Declared UINT8 or UINT16.
    lifted: dict[Value, Value] = field(default_factory=dict)  # INT48 results that have rank 4 now.
    reshaped: dict[tuple[Value, Shape], Value] = field(default_factory=dict)

    @cached_property
    def only_rescaled(self) -> set[Value]:
        users = self.block.users().items()
        found = {value for value, ops in users if all(op.kind == "RESCALE" for op in ops)}
        return found - set(self.block.outputs)


class Upgrade:
    """Holds one 0.80 operator, and collects the 1.0 operators that replace it.

    A rule checks only what it needs to go on. The validator checks what it emits.
    """

    def __init__(self, source: OldBlock, old: Operator) -> None:
        self.source, self.kind, self.inputs = source, old.kind, old.inputs
        self.outputs = list(old.outputs)
        self.table_name, self.table = source.tables[old]
        self.emitted: list[Operator] = []

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def expect(self, *counts: int) -> None:
        """Require one output, and one of these numbers of inputs."""
        if len(self.inputs) not in counts or len(self.outputs) != 1:
            found = f"has {len(self.inputs)} inputs and {len(self.outputs)} outputs"
            wanted = " or ".join(map(str, counts))
            raise UpgradeError(Code.OPERAND_COUNT, f"{found}, but needs {wanted} and 1")

    def emit(self, kind: str, inputs: Sequence[Value], *outputs: Value, **given: Any) -> None:
        """Emit a 1.0 operator. Attributes that are not given come from the 0.80 table, by name."""
        known = DEFAULT_ATTRIBUTES | self.table | given
        attributes = {name: known[name] for name in spec_of(kind).attributes}
        self.emitted.append(Operator(kind, list(inputs), list(outputs), attributes))

    def finish(self, *inputs: Value, **given: Any) -> None:
        """Emit the 1.0 operator of the same name, with the same outputs."""
        self.emit(self.kind, inputs, *self.outputs, **given)

    def cast(self, value: Value, dtype: DType) -> Value:
        self.emit("CAST", [value], result := Value(dtype, value.shape))
        return result

    def reshape(self, value: Value, shape: Shape) -> Value:
        if value.shape == shape:
            return value
        if value.data is not None:
            made = constant(value.data.reshape(shape), value.dtype)
            return self.source.reshaped.setdefault((value, shape), made)
        self.reshape_into(value, result := Value(value.dtype, shape))
        return result

    def reshape_into(self, value: Value, result: Value) -> None:
        self.emit("RESHAPE", [value, shape_constant(result.shape)], result)

    def integers(self, name: str, position: int) -> tuple[int, ...]:
        """Read a setting that is an attribute, or the constant operand at `position`, or both."""
        stored = self.table.get(name, ())
        listed = (stored,) if isinstance(stored, int) else tuple(stored)
        if position >= len(self.inputs):
            return listed
        operand = self.inputs[position]
        if not (operand.dtype.is_integer or operand.dtype is DType.SHAPE):
            raise UpgradeError(Code.DTYPE, f"{name} is {operand.dtype}, not integers", operand)
        if operand.data is None:
            message = f"{name} is known only at run time, and has no 1.0 form unless it is constant"
            raise UpgradeError(Code.NO_UPGRADE, message, operand)
        if operand.size > _MAX_SETTING:
            raise UpgradeError(Code.SHAPE, f"{name} has {operand.size} entries", operand)
        given = tuple(operand.data.ravel().tolist())
        if stored and listed != given:
            message = f"{name} is given as an attribute and as an operand, and the two differ"
            raise UpgradeError(Code.ATTRIBUTE, message, operand)
        return given

    def setting(self, name: str, position: int, dtype: DType) -> Value:
        """Return a setting as the rank-1 operand that 1.0 needs. It may be a run-time value."""
        operand = self.inputs[position] if position < len(self.inputs) else None
        usable = operand and operand.dtype is dtype and not self.table.get(name)
        if operand and usable and operand.rank == 1:
            return operand
        if operand and usable and operand.rank == 0 and dtype is not DType.SHAPE:
            return self.reshape(operand, (1,))
        return checked_constant(name, self.integers(name, position), dtype)

    def zero_point(self, name: str, like: Value) -> Value:
        point = self.table[name]
        if point and not like.dtype.is_integer:
            raise UpgradeError(Code.ZERO_POINT, f"{name} is {point}, but {like.dtype} has none")
        return checked_constant(name, [point], like.dtype)

    def float_attribute(self, name: str, dtype: DType) -> Any:
        stored = self.table[name]
        if problem := elements.length_problem(stored, DType.FP32, ()):
            raise UpgradeError(Code.DATA_LENGTH, f"{name} {problem}")
        with np.errstate(all="ignore"):
            return elements.unpack(stored, DType.FP32, ()).astype(dtype.numpy)[()]


def checked_constant(name: str, entries: Sequence[int], dtype: DType) -> Value:
    low, high = (0, 1) if dtype is DType.BOOL else dtype.limits
    if not entries and dtype is not DType.SHAPE:
        raise UpgradeError(Code.ATTRIBUTE, f"{name} is missing")
    for entry in entries:
        if not low <= entry <= high:
            raise UpgradeError(Code.ATTRIBUTE, f"{name} holds {entry}, which does not fit {dtype}")
    return constant(entries, dtype)


def as_signed(name: str, number: int, dtype: DType) -> int:
    """Return the signed number with the same bits. Writers store either reading of them."""
    low, high = dtype.limits
    if not low <= number <= high - low:
        raise UpgradeError(Code.ATTRIBUTE, f"{name} is {number}, which does not fit U{dtype}")
    return number if number <= high else number + 2 * low
