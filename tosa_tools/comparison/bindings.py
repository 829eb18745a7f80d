"""Pairs a TOSA file's inputs and outputs with ONNX's, and translates values between them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from tosa_tools.comparison.onnx_graphs import defined_in, initialized_in
from tosa_tools.data.coercion import Expected, coerce
from tosa_tools.data.stored import check_range
from tosa_tools.errors import UsageError
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.provenance import Port, Record
from tosa_tools.spec.types import Array, Shape, is_float

_LAYOUTS = {(0, 2, 3, 1): "last", (0, 3, 1, 2): "first"}  # Channel position, by permutation.


@dataclass(frozen=True)
class Binding:
    """Binds an ONNX input or output to the TOSA tensor that represents it."""

    name: str
    value: Value
    port: Port

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.port.onnx_dtype)

    @property
    def shape(self) -> Shape:
        return tuple(self.value.shape[axis] for axis in self._inverse_perm)

    @property
    def _inverse_perm(self) -> list[int]:
        return [int(axis) for axis in np.argsort(self.port.perm or range(self.value.rank))]

    @property
    def is_same_bits(self) -> bool:
        stored = self.value.dtype.numpy
        return stored.kind == "i" and self.dtype == np.dtype(f"u{stored.itemsize}")

    def in_any_form(self, role: str, own_first: bool) -> Expected:
        """Describe the data accepted for this tensor: real or stored values, in either layout.

        `own_first` prefers the TOSA file's layout and type to ONNX's.
        """
        stored = self.value.dtype.numpy
        dtypes = [self.dtype] if self.port.params is None else [stored, self.dtype]
        if own_first and self.dtype.itemsize > stored.itemsize and self.port.params is None:
            dtypes.insert(0, stored)
        shapes = [self.value.shape, self.shape] if own_first else [self.shape, self.value.shape]
        first, *others = (
            Expected(self.name, dtype, shape, None, self.is_same_bits, role)
            for shape in shapes
            for dtype in dtypes
        )
        return replace(first, forms=tuple(others))

    def from_any_form(self, array: Array, own_first: bool) -> Array:
        """Convert an array that `in_any_form` accepted to real values in ONNX's layout."""
        if array.shape == self.value.shape and (own_first or array.shape != self.shape):
            array = array.transpose(self._inverse_perm)
        return array if is_float(array.dtype) else self._real(array)

    def to_tosa(self, array: Array) -> Array:
        """Convert an ONNX input to the TOSA file's layout and stored type."""
        stored = self.value.dtype.numpy
        check_range(self.name, self.port, array)
        array = array.transpose(self.port.perm) if self.port.perm else array
        if params := self.port.params:
            # Divide in ONNX's type, so that ties round as they do in ONNX.
            return params.dtype.nearest(array / params.scale, params.zero_point)
        expected = Expected(self.value.name, stored, self.value.shape, None, self.is_same_bits)
        return coerce(array, expected, "the data")

    def to_onnx(self, array: Array) -> Array:
        """Convert a TOSA output to real values in ONNX's layout.

        The result is not rounded to ONNX's type, because that could hide a difference.
        """
        return self._real(array.transpose(self._inverse_perm))

    def _real(self, array: Array) -> Array:
        if self.port.params:
            return self.port.params.dequantize(array)
        return array.view(self.dtype) if self.is_same_bits else array


class Bindings:
    """Holds the bindings of all of a TOSA file's inputs and outputs."""

    def __init__(
        self,
        source: onnx.GraphProto,
        graph: Graph,
        title: str = "ONNX model",
        is_foreign: bool = False,
    ) -> None:
        """Bind the inputs and outputs of `graph` to those of `source`.

        `title` is what messages call the source. `is_foreign` means that another tool wrote the
        source, so that its layout may differ.
        """
        self._title, self._is_foreign = title, is_foreign
        self._guessed: tuple[int, ...] | None = None
        self.record = record = graph.record or Record()
        self.warnings: list[str] = []
        self._declared = {value.name: value for value in (*source.output, *source.input)}
        self._order = [value.name for value in source.input]
        for name in record.constants:
            if name not in self._order:
                raise self._mismatch_error(
                    f"it fixes input '{name}', which the {title} does not have"
                )
        optional = initialized_in(source) | set(record.constants)
        self._required = [name for name in self._order if name not in optional]
        outputs = [value.name for value in source.output]
        self.inputs = self._bind_all("input", graph.main.inputs, self._required, self._order)
        self.outputs = self._bind_all("output", graph.main.outputs, outputs, defined_in(source))
        self._check_inputs()
        compared = {binding.name for binding in self.outputs}
        self.warnings += [
            f"the {title}'s output '{name}' is not in the TOSA file, so it is not compared"
            for name in outputs
            if name not in compared
        ]

    def _bind_all(
        self, direction: str, values: list[Value], names: Sequence[str], known: Collection[str]
    ) -> list[Binding]:
        """Bind the values by name, and then the remaining ones by position."""
        unknown = [value.name for value in values if value.name not in known]
        spare = [name for name in names if name not in {value.name for value in values}]
        if unknown and len(unknown) != len(spare):
            ours = [value.name for value in values]
            raise self._mismatch_error(f"its {direction}s are {ours}, not {list(names)}")
        renamed = dict(zip(unknown, spare, strict=False))
        self.warnings += [
            f"TOSA {direction} '{ours}' is matched with '{theirs}' by position"
            for ours, theirs in renamed.items()
        ]
        ports = self.record.inputs if direction == "input" else self.record.outputs
        return [
            self._bind(renamed.get(value.name, value.name), value, ports.get(value.name))
            for value in values
        ]

    def _bind(self, name: str, value: Value, recorded: Port | None) -> Binding:
        port = recorded or Port(value.dtype.numpy.name)
        if port.perm and sorted(port.perm) != list(range(value.rank)):
            raise self._mismatch_error(
                f"its record gives '{name}' a layout that does not suit its rank"
            )
        # The input types that the ONNX model declares override those in the record.
        declared = self._dtype(name) if name in self._order or not recorded else None
        dtype = port.onnx_dtype if declared is None else declared.name
        perm = port.perm or self._inferred_layout(
            name, value, bool(recorded) and not self._is_foreign
        )
        return Binding(name, value, replace(port, onnx_dtype=dtype, perm=perm))

    def _inferred_layout(self, name: str, value: Value, is_known: bool) -> Shape | None:
        """Return the permutation if the shapes show that another tool moved the channels."""
        shape = self._shape(name) if name in self._declared else None
        if is_known or value.rank != 4 or shape is None or len(shape) != 4:
            return None
        fitting = [p for p in _LAYOUTS if _admits([shape[axis] for axis in p], value.shape)]
        if self._guessed not in fitting and (not fitting or _admits(shape, value.shape)):
            return None
        self._guessed = perm = next((p for p in fitting if p == self._guessed), fitting[0])
        self.warnings.append(f"by its shape, TOSA '{value.name}' has its channels {_LAYOUTS[perm]}")
        return perm

    def _dtype(self, name: str) -> np.dtype[Any] | None:
        element = self._declared[name].type.tensor_type.elem_type if name in self._declared else 0
        if element not in onnx.helper.get_all_tensor_dtypes():
            return None
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element))

    def _shape(self, name: str) -> list[int | None] | None:
        tensor = self._declared[name].type.tensor_type
        sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
        return sizes if tensor.HasField("shape") else None

    def _check_inputs(self) -> None:
        for binding in self.inputs:
            shape = self._shape(binding.name)
            if shape is not None and not _admits(shape, binding.shape):
                raise self._mismatch_error(
                    f"input '{binding.name}' is {list(binding.shape)}, not {shape}"
                )
            if (
                is_float(binding.dtype)
                and not binding.value.dtype.is_float
                and binding.port.params is None
            ):
                raise self._mismatch_error(
                    f"input '{binding.name}' is {binding.value.dtype} with no known scale"
                )

    def _mismatch_error(self, reason: str) -> UsageError:
        return UsageError(f"the TOSA file does not match the {self._title}: {reason}")

    def expected(self, used: Collection[str]) -> list[Expected]:
        """List the ONNX inputs that need a value, in order.

        These are the inputs of both models, those fixed at conversion, and any that only ONNX uses.
        """
        by_name = {binding.name: binding for binding in self.inputs}
        found = []
        for name in self._order:
            if name in by_name:
                found.append(Expected(name, by_name[name].dtype, by_name[name].shape))
            elif name in self.record.constants:
                found.append(self._fixed(name))
            elif name in used and name in self._required:
                found.append(self._only_in_onnx(name))
        return found

    def _fixed(self, name: str) -> Expected:
        try:
            return Expected.constant(name, self.record.constants[name], self._dtype(name))
        except (OverflowError, TypeError, ValueError):
            raise self._mismatch_error(
                f"the value that it fixes for '{name}' does not fit"
            ) from None

    def _only_in_onnx(self, name: str) -> Expected:
        dtype, shape = self._dtype(name), self._shape(name)
        if dtype is None or shape is None or None in shape:
            raise self._mismatch_error(f"it has no input for '{name}'")
        return Expected(name, dtype, tuple(size or 0 for size in shape))


def _admits(declared: list[int | None], shape: Shape) -> bool:
    pairs = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and all(size in (None, real) for size, real in pairs)
