"""Defines values, operators, blocks and the graph.

A graph is in one of two forms. The frontend builds, and the passes edit, a *working graph*: its
constants are values with `data` and no operator, and only its inputs have names. A file holds a
*finalised* graph: every value is named and listed, and each constant has its CONST operator.
A graph that was read from a file may be wrong in any way, until the validator has passed it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.provenance import Label, Origin, Record
from tosa_tools.ir.qdq import spec_of
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.ir.shuffle import Shuffle
from tosa_tools.spec.declaration import OperatorSpec, Trait
from tosa_tools.spec.types import Array, DType, Shape
from tosa_tools.support.diagnostics import Diagnostic

MAIN = "main"


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """Represents a tensor or a shape. A shape of n entries has dtype SHAPE and shape (n,)."""

    dtype: DType
    shape: Shape
    name: str = ""
    data: Array | None = None  # Set only for a constant. It may be a read-only, strided view.
    producer: "Operator | None" = None
    labels: tuple[Label, ...] = ()
    variable: "Variable | None" = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type_text(self) -> str:
        """Return the type and shape as text, such as FP32[1, 8]."""
        return f"{self.dtype}{list(self.shape)}"

    def made_by(self, *kinds: str) -> "Operator | None":
        """Return the producer if it is of one of these kinds, and otherwise None."""
        return self.producer if self.producer and self.producer.kind in kinds else None

    def labels_of_part(self, axis: int, indices: Sequence[int]) -> tuple[Label, ...]:
        """Return the labels for a value that holds only these indices along an axis."""
        found = (label.of_part(self.shape, axis, indices) for label in self.labels)
        return tuple(label for label in found if label)

    def __repr__(self) -> str:
        return f"{self.name or 'value'}: {self.type_text}"


@dataclass(frozen=True, eq=False)
class Variable:
    """Represents state that is kept from one run to the next."""

    name: str
    initial: Array | None


@dataclass(eq=False, slots=True, repr=False)
class Operator:
    """Represents one TOSA operator. Its attributes have the specification's names.

    Lists are tuples, enums are their names, CLAMP's bounds are numpy scalars of the input's type,
    and regions are named by string.
    """

    kind: str
    inputs: list[Value]
    outputs: list[Value]
    attributes: dict[str, Any] = field(default_factory=dict)
    origins: tuple[Origin, ...] = ()  # Its source ONNX node, and those that are fused into it.
    location: str = ""  # Another tool's location text. Ours is parsed into `origins` and labels.
    annotations: Annotation = Annotation.NONE  # Only in a working graph.

    @property
    def spec(self) -> OperatorSpec:
        return spec_of(self.kind)

    @property
    def origin(self) -> Origin | None:
        """Return the ONNX node to report for the operator: the first that went into it."""
        return self.origins[0] if self.origins else None

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def has(self, trait: Trait) -> bool:
        return bool(self.spec.traits._value_ & trait._value_)  # A Flag's own & is far slower.

    @property
    def is_stateful(self) -> bool:
        """Return whether it reads or writes a variable, so that its place in the order matters."""
        is_marked = Annotation.WRITES_VARIABLES in self.annotations
        return is_marked or any(value.variable for value in (*self.inputs, *self.outputs))

    @property
    def touches_floats(self) -> bool:
        return any(value.dtype.is_float for value in (*self.inputs, *self.outputs))

    @property
    def quant_params(self) -> QuantParams:
        """Return a Q/DQ operator's type, scale and zero point."""
        params: QuantParams = self.attributes["params"]
        return params

    @property
    def regions(self) -> list[str]:
        if self.kind not in ("COND_IF", "WHILE_LOOP"):
            return []
        return [self.attributes.get(name) or "" for name in self.spec.attributes]

    @property
    def data_inputs(self) -> list[Value]:
        """Return the inputs that carry data, without zero points, shapes and other settings."""
        spec = self.spec
        if spec.variadic or spec.free_form:
            return self.inputs
        return [v for v, about in zip(self.inputs, spec.inputs, strict=True) if not about.constant]

    def setting(self, index: int) -> Array:
        """Return the data of an operand that the specification requires to be constant.

        A working graph always has it. In a file, EXT-DYNAMIC lets it arrive at run time instead.
        """
        data = self.inputs[index].data
        assert data is not None
        return data

    @property
    def shuffle(self) -> Shuffle | None:
        """Return how a RESHAPE or TRANSPOSE reorders the elements, or None for other kinds."""
        if self.kind == "TRANSPOSE":
            return Shuffle.of(self.inputs[0].shape, self.attributes["perms"])
        return Shuffle() if self.kind == "RESHAPE" else None

    def __repr__(self) -> str:
        return f"{self.outputs} = {self.kind}({self.inputs}, {self.attributes})"


@dataclass(eq=False)
class Block:
    name: str
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)  # The declared values, once finalised.
    region: str = ""  # The name of the region around it, where that differs from its own.

    def users(self) -> dict[Value, list[Operator]]:
        """Map each value to the operators that read it, listed once for each read."""
        users: dict[Value, list[Operator]] = {}
        for operator in self.operators:
            for value in operator.inputs:
                users.setdefault(value, []).append(operator)
        return users


@dataclass(eq=False)
class Graph:
    """Holds the blocks of a model. The first block is the entry point."""

    blocks: list[Block]
    record: Record | None = None
    version: str = "1.0.0"  # The file's version stamp.
    diagnostics: list[Diagnostic] = field(default_factory=list)  # Errors found while reading.
    upgraded: bool = False  # The file is 0.80, and this is its 1.0 form.
    output_names: list[str] = field(default_factory=list)  # Only in a working graph.

    @property
    def main(self) -> Block:
        return self.blocks[0]

    def named_outputs(self) -> list[tuple[str, Value]]:
        """Pair the outputs with their names, which those of a working graph do not have yet."""
        names = self.output_names or [value.name for value in self.main.outputs]
        return list(zip(names, self.main.outputs, strict=True))

    def named_ports(self) -> list[tuple[str, Value]]:
        """Pair the inputs of a working graph, and then its outputs, with their names."""
        return [*((value.name, value) for value in self.main.inputs), *self.named_outputs()]

    def blocks_by_name(self) -> dict[str, Block]:
        """Map each name that COND_IF or WHILE_LOOP can call to its block. Region names win."""
        blocks = self.blocks[::-1]
        return {b.name: b for b in blocks} | {b.region: b for b in blocks if b.region}

    def operators(self) -> Iterator[Operator]:
        for block in self.blocks:
            yield from block.operators
