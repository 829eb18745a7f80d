"""Defines how an operator is declared, and how one use of it is checked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, NamedTuple, Protocol

from tosa_tools.spec.profiles import Need, need
from tosa_tools.spec.types import Array, DType, Shape
from tosa_tools.support.diagnostics import Code, Diagnostic


class Tensor(Protocol):
    """Describes what a rule may know of an operand. `data` is None unless it is a constant."""

    name: str
    dtype: DType
    shape: Shape
    data: Array | None


class Demand(NamedTuple):
    """Holds a quantity that a level limits. `limit` names the field of `Level`."""

    limit: str
    amount: float
    what: str


@dataclass(slots=True)
class Call:
    """Holds one use of an operator. A rule reads its operands and records what it finds here."""

    inputs: Sequence[Tensor]
    attributes: Mapping[str, Any]
    diagnostics: list[Diagnostic] = field(default_factory=list)
    demands: list[Demand] = field(default_factory=list)
    needs: list[Need] = field(default_factory=list)

    def fail(self, code: Code, message: str, tensor: Tensor | None = None) -> None:
        self.diagnostics.append(Diagnostic(code, message, tensor=tensor.name if tensor else None))

    def demand(self, limit: str, amount: float, what: str) -> None:
        self.demands.append(Demand(limit, amount, what))

    def integers(self, index: int) -> list[int] | None:
        """Return the values of a constant operand, or None if they are known only at run time."""
        data = self.inputs[index].data
        return None if data is None else list(data.ravel().tolist())


class Trait(Flag):
    NONE = 0
    ELEMENTWISE = auto()  # Each result depends on the same position of its broadcast operands.
    ALONG_AXIS = auto()  # Keeps the rank, and only the `axis` attribute names a dimension.
    PER_AXIS = auto()  # Keeps the rank, and its shape operands hold entries for each dimension.
    MOVEMENT = auto()  # Copies elements and computes none.
    CONVOLUTION = auto()
    REGIONS = auto()
    STATEFUL = auto()


BY_RULE = "any"  # An operand type that the operator's own rule checks.


class Operand(NamedTuple):
    """Declares one input or output of an operator.

    `type` is a column of the type rows, or a DType. `rank` is exact, and `min_rank` is a minimum.
    """

    name: str
    type: str
    rank: int | None = None
    min_rank: int = 0
    constant: bool = False  # A compile-time constant, unless the device has EXT-DYNAMIC.
    single: bool = False  # Of shape [1].


def scalar(name: str, column: str) -> Operand:
    return Operand(name, column, rank=1, constant=True, single=True)


def shape_operand(name: str) -> Operand:
    return Operand(name, DType.SHAPE, rank=1, constant=True)


@dataclass(frozen=True)
class TypeRows:
    """Lists an operator's supported type combinations, and the features that each needs.

    A column that is named like an attribute takes that attribute's value.
    """

    columns: tuple[str, ...]
    rows: Mapping[tuple[str, ...], Need]


def type_rows(columns: str, *rows: str) -> TypeRows:
    """Parse the column names, and rows that are written like 'INT8 INT32: PRO-INT'."""
    parts = (row.split(": ") for row in rows)
    return TypeRows(tuple(columns.split()), {tuple(row.split()): need(n) for row, n in parts})


# Returns the shape of the outputs, or None where errors or run-time operands hide it.
Rule = Callable[[Call], Shape | None]


@dataclass(frozen=True, eq=False)
class OperatorSpec:
    name: str
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    types: TypeRows
    rule: Rule
    attributes: tuple[str, ...] = ()
    traits: Trait = Trait.NONE
    variadic: bool = False  # The one input stands for a list.
    free_form: bool = False  # Any operands; they are checked against regions or variables.

    def operands(self, count: int) -> tuple[Operand, ...]:
        return self.inputs * count if self.variadic else self.inputs
