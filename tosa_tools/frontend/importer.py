"""Builds the working graph of a whole ONNX model, with its inputs and outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tosa_tools.diagnostics import Diagnostic
from tosa_tools.errors import cannot_convert
from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported
from tosa_tools.frontend.node import LoweringOptions
from tosa_tools.frontend.pins import Pins
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.core import Workspace, builder, working_in
from tosa_tools.frontend.walker import Walker
from tosa_tools.ir.builder import Builder
from tosa_tools.ir.graph import MAIN, Block, Graph, Value
from tosa_tools.ir.provenance import Port, Record
from tosa_tools.spec.types import Shape

_NARROWED = {
    np.dtype(np.int64): "int64 becomes INT32: values at run time must fit 32 bits",
    np.dtype(np.float64): "float64 becomes FP32: results have single precision",
}


@dataclass(frozen=True)
class Imported:
    graph: Graph
    warnings: list[str]
    shapes: Mapping[str, Shape]  # Of the ONNX tensors in the main graph.


def import_model(
    model: onnx.ModelProto,
    folder: Path | None,
    pins: Pins,
    outputs: Sequence[str],
    options: LoweringOptions,
) -> Imported:
    """Build the working graph that computes `outputs`."""
    place, main = Workspace(Builder(), []), Block(MAIN)
    walker = Walker(model, folder, options)
    record = Record(options.target.name)
    record.constants = {name: data.tolist() for name, data in pins.constants.items()}
    diagnostics = list(pins.refused.values())
    tensors: dict[str, Tensor | None] = dict.fromkeys([*pins.refused, *pins.inputs])
    tensors |= {name: t.constant(data) for name, data in pins.constants.items()}
    with working_in(place):
        for name, (dtype, shape) in pins.inputs.items():
            try:
                tensors[name] = _graph_input(main, name, dtype, shape)
                record.inputs[name] = Port(dtype.name)
            except Unsupported as error:
                diagnostics.append(Diagnostic(error.code, f"input '{name}': {error}"))
        try:
            results = walker.lower_model(tensors, outputs)
        except Unsupported as error:
            raise cannot_convert([Diagnostic(error.code, str(error))]) from None
        diagnostics += walker.diagnostics
        given = {value.name: value for value in main.inputs}
        for name, result in zip(outputs, results, strict=True):
            if result is not None:
                try:
                    main.outputs.append(given.get(name) or _graph_output(result))
                    record.outputs[name] = Port(result.dtype.name)
                except Unsupported as error:
                    diagnostics.append(Diagnostic(error.code, f"output '{name}': {error}"))
    if diagnostics:
        raise cannot_convert(diagnostics)
    main.operators = place.builder.operators
    met = walker.dtypes_met | {x.dtype for x in results if x is not None}
    met |= {dtype for dtype, _ in pins.inputs.values()}
    warnings = [*(text for dtype, text in _NARROWED.items() if dtype in met), *walker.warnings]
    graph = Graph([main, *place.regions], record, output_names=list(outputs))
    return Imported(graph, warnings, walker.shapes)


def _graph_input(main: Block, name: str, dtype: np.dtype[Any], shape: Shape) -> Tensor:
    """Add a graph input, and return it as a tensor.

    A uint8 or uint16 input arrives with its bits unchanged, and a RESCALE moves it to the signed
    range.
    """
    value = t.wrap(Value(t.storage_type(dtype), shape, name), dtype).value
    main.inputs.append(value)
    if offset := t.storage_offset(dtype):
        value = builder().rescale(value, value.dtype, zero_points=(offset, 0), input_unsigned=True)
    return t.wrap(value, dtype)


def _graph_output(x: Tensor) -> Value:
    """Return the value for a graph output. A RESCALE restores the range of uint8 and uint16."""
    value = x.value
    if offset := t.storage_offset(x.dtype):
        return builder().rescale(value, value.dtype, zero_points=(0, offset), output_unsigned=True)
    return value
