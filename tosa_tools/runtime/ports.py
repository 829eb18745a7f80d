"""Describes a graph's inputs and outputs, and converts between real and stored values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tosa_tools.data.coercion import Expected, coerce
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.provenance import Encoding, Record
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.ir.shuffle import invert
from tosa_tools.spec.types import Array, DType, Shape, is_float
from tosa_tools.support.errors import UsageError
from tosa_tools.support.messages import Message, Option, Placeholder


@dataclass(frozen=True, eq=False)
class Port:
    """Is an input or an output. If it is quantised, real = (stored - zero_point) * scale.

    Real values have ONNX's type and layout, and stored ones have the file's.
    """

    name: str  # As the reference calls it, which is seldom other than the value's own name.
    value: Value
    encoding: Encoding
    role: str = "input"
    index: int = 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Port) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"Port({', '.join(f'{key}={x!r}' for key, x in self.to_json().items())})"

    @property
    def dtype(self) -> str:
        return self.value.dtype.value

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def params(self) -> QuantParams | None:
        return self.encoding.params

    @property
    def scale(self) -> float | None:
        return self.params.scale if self.params else None

    @property
    def zero_point(self) -> int | None:
        return self.params.zero_point if self.params else None

    @property
    def range(self) -> tuple[int, int] | None:
        return self.encoding.range

    @property
    def real_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.encoding.onnx_dtype)

    @property
    def real_shape(self) -> Shape:
        perm = self.encoding.perm
        return tuple(self.shape[axis] for axis in invert(perm)) if perm else self.shape

    @property
    def is_unsigned(self) -> bool:
        """Return whether its signed type holds the bits of an unsigned one."""
        stored = self.value.dtype.numpy
        is_same_size = self.real_dtype == np.dtype(f"u{stored.itemsize}")
        return bool(self.encoding.pixels) or (
            stored.kind == "i" and is_same_size and not self.params
        )

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        """Return the type that callers see, which is unsigned where ONNX's is."""
        stored = self.value.dtype.numpy
        return np.dtype(f"u{stored.itemsize}") if self.is_unsigned else stored

    def to_json(self) -> dict[str, Any]:
        fields = {"name": self.name, "dtype": self.dtype, "shape": list(self.shape)}
        quantization = {"scale": self.scale, "zero_point": self.zero_point}
        pixels = {"pixels": vars(self.encoding.pixels)} if self.encoding.pixels else {}
        return fields | quantization | pixels | ({"range": self.range} if self.range else {})

    def in_stored_layout(self, array: Array) -> Array:
        return array.transpose(self.encoding.perm) if self.encoding.perm else array

    def levels(self, real: Array) -> Array:
        """Return the pixels that real values stand for, neither rounded nor clipped."""
        assert self.encoding.pixels
        scales, offsets = self.encoding.pixels.arrays(real.ndim)
        return np.asarray((real - offsets) / scales)

    def check_pixels(self, real: Array, sample: str) -> None:
        if self.encoding.pixels and not (np.abs((x := self.levels(real)) - 127.5) <= 129).all():
            fault = f"input {self.name!r} takes pixels from 0 to 255, but {sample} stands for "
            fault += f"{x.min():.0f} to {x.max():.0f}; check "
            raise UsageError(
                Message(fault, Option("mean"), ", ", Option("std"), " and ", Option("pixel_max"))
            )

    def encode(self, real: Array) -> Array:
        self.check_range(real)
        if self.encoding.pixels:
            real = np.nan_to_num(np.rint(self.levels(real))).clip(0, 255).astype(np.uint8)
        array = self.in_stored_layout(real)
        if params := self.params:
            # Divide in float32, so that ties round as in onnxruntime. Less cannot hold every scale.
            array = array.astype(np.promote_types(array.dtype, np.float32), copy=False)
            return params.dtype.nearest(array / params.scale, params.zero_point)
        stored = self.value.dtype.numpy
        expected = Expected(self.value.name, stored, self.shape, None, self.is_unsigned)
        return coerce(array, expected, "the data")

    def decode(self, stored: Array) -> Array:
        """Return real values. Rounding them to ONNX's type could hide a difference."""
        return self._scaled(self._in_real_layout(stored))

    def _in_real_layout(self, array: Array) -> Array:
        return array.transpose(invert(self.encoding.perm)) if self.encoding.perm else array

    def _scaled(self, array: Array) -> Array:
        if self.params:
            return self.params.dequantize(array)
        if self.encoding.pixels:
            scales, offsets = self.encoding.pixels.arrays(array.ndim)
            return np.asarray(array.view(np.uint8) * scales + offsets, np.float32)
        return array.view(self.real_dtype) if self.is_unsigned else array

    def check_range(self, real: Array) -> None:
        """Refuse values that leave the range for which the file is right."""
        if self.range is None:
            return
        low, high = self.range
        numbers = real.astype(np.float64)  # A narrower float would round the bounds.
        if (outside := real[((numbers < low) | (numbers > high)) & np.isfinite(numbers)]).size:
            wider = {self.name: [Placeholder("LOW"), Placeholder("HIGH")]}
            raise UsageError(
                Message(
                    f"input {self.name!r} holds {outside[0]}, outside the range {low} to {high} "
                    "for which the file is right; if ONNX takes that value, convert the model "
                    "again with ",
                    Option("ranges", wider, "convert"),
                )
            )

    def in_any_form(self, stored_first: bool) -> Expected:
        """Describe the data that it accepts: real or stored values, in either layout."""
        stored, real = self.value.dtype.numpy, self.real_dtype
        stored = self.stored_dtype if self.encoding.pixels else stored
        dtypes = [stored, real] if self.params or self.encoding.pixels else [real]
        if stored_first and real.itemsize > stored.itemsize and len(dtypes) == 1:
            dtypes.insert(0, stored)
        shapes = [self.shape, self.real_shape] if stored_first else [self.real_shape, self.shape]
        first, *others = (
            Expected(self.name, dtype, shape, None, self.is_unsigned, self.role)
            for shape in shapes
            for dtype in dtypes
        )
        return replace(first, forms=tuple(others))

    def from_any_form(self, array: Array, stored_first: bool) -> Array:
        """Convert an array that `in_any_form` accepted to real values."""
        if array.shape == self.shape and (stored_first or array.shape != self.real_shape):
            array = self._in_real_layout(array)
        return array if is_float(array.dtype) else self._scaled(array)


@dataclass(frozen=True)
class Signature:
    """Holds a graph's ports, in the order of the file."""

    graph: Graph
    inputs: list[Port]
    outputs: list[Port]
    constants: Mapping[str, Any] = field(default_factory=dict)  # The inputs that were fixed.

    @staticmethod
    def of(graph: Graph) -> "Signature":
        record = graph.record or Record()
        inputs = _ports("input", ((v.name, v) for v in graph.main.inputs), record.inputs)
        outputs = _ports("output", graph.named_outputs(), record.outputs)
        return Signature(graph, inputs, outputs, record.constants)

    @property
    def record(self) -> Record:
        return self.graph.record or Record()

    @property
    def states(self) -> dict[str, str]:
        """Map each recorded state to the output that feeds it."""
        inputs, outputs = ({port.name for port in x} for x in (self.inputs, self.outputs))
        return {n: x for n, x in self.record.states.items() if n in inputs and x in outputs}

    @property
    def expected(self) -> list[Expected]:
        """List the real inputs, followed by those that were fixed."""
        free = [Expected(port.name, port.real_dtype, port.real_shape) for port in self.inputs]
        return free + [Expected.constant(name, x) for name, x in self.constants.items()]

    def encode(self, real: Mapping[str, Array]) -> dict[str, Array]:
        return {port.value.name: port.encode(real[port.name]) for port in self.inputs}

    def decode(self, stored: Mapping[str, Array]) -> dict[str, Array]:
        names = (name for name, _ in self.graph.named_outputs())
        return {x.name: x.decode(stored[name]) for name, x in zip(names, self.outputs, strict=True)}


def _ports(
    role: str, values: Iterable[tuple[str, Value]], encodings: Mapping[str, Encoding]
) -> list[Port]:
    return [
        Port(name, value, encodings.get(name) or plain_encoding(value), role, index)
        for index, (name, value) in enumerate(values)
    ]


def plain_encoding(value: Value) -> Encoding:
    """Return the encoding of a value that no record describes."""
    return Encoding("void" if value.dtype is DType.UNKNOWN else value.dtype.numpy.name)
