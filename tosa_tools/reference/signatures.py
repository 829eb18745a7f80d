"""Matches a TOSA file's inputs and outputs with those of an ONNX model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from tosa_tools.data.coercion import Expected
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.provenance import Encoding, Record
from tosa_tools.reference.onnx_graphs import defined_in, initialized_in
from tosa_tools.runtime.ports import Port, Signature, plain_encoding
from tosa_tools.spec.types import Shape, is_float
from tosa_tools.support.errors import UsageError

_LAYOUTS = {(0, 2, 3, 1): "last", (0, 3, 1, 2): "first"}  # Channel position, by permutation.


@dataclass(frozen=True)
class Matched:
    signature: Signature  # The file's, in the reference's names and types.
    expected: list[Expected]  # The reference's inputs that need a value, in its order.
    warnings: list[str]


class Matcher:
    def __init__(
        self,
        source: onnx.GraphProto,
        graph: Graph,
        title: str = "ONNX model",
        is_foreign: bool = False,
    ) -> None:
        """Match the inputs and outputs of `graph` with those of `source`.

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
        self.inputs = self._match_all("input", graph.main.inputs, self._required, self._order)
        self.outputs = self._match_all("output", graph.main.outputs, outputs, defined_in(source))
        self._check_inputs()
        self.signature = Signature(graph, self.inputs, self.outputs, record.constants)
        compared = {port.name for port in self.outputs}
        self.warnings += [
            f"the {title}'s output '{name}' is not in the TOSA file, so it is not compared"
            for name in outputs
            if name not in compared
        ]

    def _match_all(
        self, direction: str, values: list[Value], names: Sequence[str], known: Collection[str]
    ) -> list[Port]:
        """Match the values by name, and then the remaining ones by position."""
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
            replace(self._match(name, value, ports.get(value.name)), role=direction, index=index)
            for index, value in enumerate(values)
            for name in [renamed.get(value.name, value.name)]
        ]

    def _match(self, name: str, value: Value, recorded: Encoding | None) -> Port:
        encoding = recorded or plain_encoding(value)
        if encoding.perm and sorted(encoding.perm) != list(range(value.rank)):
            raise self._mismatch_error(
                f"its record gives '{name}' a layout that does not suit its rank"
            )
        # The input types that the ONNX model declares override those in the record.
        declared = self._dtype(name) if name in self._order or not recorded else None
        dtype = encoding.onnx_dtype if declared is None else declared.name
        perm = encoding.perm or self._inferred_layout(
            name, value, bool(recorded) and not self._is_foreign
        )
        return Port(name, value, replace(encoding, onnx_dtype=dtype, perm=perm))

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
        for port in self.inputs:
            shape = self._shape(port.name)
            if shape is not None and not _admits(shape, port.real_shape):
                raise self._mismatch_error(
                    f"input '{port.name}' is {list(port.real_shape)}, not {shape}"
                )
            is_scaled = port.params or port.encoding.pixels
            if is_float(port.real_dtype) and not (port.value.dtype.is_float or is_scaled):
                raise self._mismatch_error(
                    f"input '{port.name}' is {port.value.dtype} with no known scale"
                )

    def _mismatch_error(self, reason: str) -> UsageError:
        return UsageError(f"the TOSA file does not match the {self._title}: {reason}")

    def matched(self, used: Collection[str] = ()) -> Matched:
        """Expect the inputs of both models, the fixed ones, and those that only ONNX has `used`."""
        by_name = {port.name: port for port in self.inputs}
        found = []
        for name in self._order:
            if name in by_name:
                found.append(Expected(name, by_name[name].real_dtype, by_name[name].real_shape))
            elif name in self.record.constants:
                found.append(self._fixed(name))
            elif name in used and name in self._required:
                found.append(self._only_in_onnx(name))
        return Matched(self.signature, found, self.warnings)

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
