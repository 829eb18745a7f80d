"""Builds the working graph of a whole ONNX model, with its inputs and outputs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported
from tosa_tools.frontend.facts import Facts, SliceKey
from tosa_tools.frontend.functions import type_proto
from tosa_tools.frontend.node import LoweringOptions
from tosa_tools.frontend.pins import Pins
from tosa_tools.frontend.ranges.options import PortOptions
from tosa_tools.frontend.ranges.recording import record_ranges
from tosa_tools.frontend.ranges.search import RangeSearch
from tosa_tools.frontend.ranges.slices import outcome_of_shorter, plan_slices
from tosa_tools.frontend.selections.compaction import compacted, count_of
from tosa_tools.frontend.storage import storage_for
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.caches import find_window
from tosa_tools.frontend.tensors.core import Workspace, builder, working_in, workspace
from tosa_tools.frontend.tensors.selections import Selected
from tosa_tools.frontend.walker import Walker
from tosa_tools.ir.bounds import Interval
from tosa_tools.ir.builder import Builder
from tosa_tools.ir.graph import MAIN, Block, Graph, Value
from tosa_tools.ir.provenance import Encoding, Origin, Padding, Record
from tosa_tools.spec.types import Shape
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import cannot_convert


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
    states: Mapping[str, str] | None = None,
    ports: PortOptions | None = None,
) -> Imported:
    """Build the working graph that computes `outputs`. `states` pairs inputs with outputs."""
    ports, masked = ports or PortOptions(), dict[SliceKey, Diagnostic]()
    declared = ports.checked_ranges(pins)
    with t.storing(storage_for(model, options)):
        while True:  # Only the finished graph shows which slices need a mask.
            walker, facts = Walker(model, folder, options), Facts(dict(masked))
            record = Record(options.target.name)
            with working_in(Workspace(Builder(), [], facts)):
                graph, shapes = _walk(walker, record, pins, outputs, states or {}, ports)
            search = partial(RangeSearch, graph, facts, declared)
            plan = plan_slices(facts, search, partial(outcome_of_shorter, walker, facts, shapes))
            if not plan.to_mask:
                break
            masked |= plan.to_mask
    record_ranges(graph, facts, plan, declared, ports.io_types)
    warnings = list(walker.warnings)
    if record.windows:
        first, others = next(iter(record.windows)), len(record.windows) - 1
        grown = f"'{first}' and {others} more grow" if others else f"'{first}' grows"
        warnings.append(f"the state {grown} with each run, so the oldest entries are dropped")
    return Imported(graph, warnings, walker.shapes)


def _walk(
    walker: Walker,
    record: Record,
    pins: Pins,
    outputs: Sequence[str],
    states: Mapping[str, str],
    ports: PortOptions,
) -> tuple[Graph, list[Shape]]:
    """Lower the model once. Return the graph, and the shape that ONNX gives each output."""
    main = Block(MAIN)
    record.constants = {name: data.tolist() for name, data in pins.constants.items()}
    diagnostics = list(pins.refused.values())
    tensors: dict[str, Tensor | None] = dict.fromkeys([*pins.refused, *pins.inputs])
    tensors |= {name: t.constant(data) for name, data in pins.constants.items()}
    for name, (dtype, shape) in pins.inputs.items():
        try:
            tensors[name] = _graph_input(main, name, dtype, shape)
            record.inputs[name] = Encoding(dtype.name)
        except Unsupported as error:
            diagnostics.append(Diagnostic(error.code, f"input '{name}': {error}"))
    given = {value.name: value for value in main.inputs}
    for name, ends in ports.checked_ranges(pins).items():
        if name in given and given[name].dtype.is_integer:
            t.facts().declared_input.assume(given[name], Interval(*ends))
    try:
        results = walker.lower_model(tensors, outputs)
    except Unsupported as error:
        raise cannot_convert([Diagnostic(error.code, str(error))]) from None
    diagnostics += walker.diagnostics
    pasts, shapes = {output: tensors.get(name) for name, output in states.items()}, []
    named = _with_padding(outputs, results, {*pins.inputs, *outputs}, walker, record)
    for name, result in named:
        if result is not None:
            try:
                shapes.append(result.shape)
                result = _within_window(name, result, pasts.get(name), record)
                walker.shapes[name] = result.shape
                main.outputs.append(given.get(name) or _graph_output(result))
                record.outputs[name] = Encoding(result.dtype.name)
            except Unsupported as error:
                diagnostics.append(Diagnostic(error.code, f"output '{name}': {error}"))
    if not diagnostics:
        ports.check_float32_ports(record)
    if diagnostics := ports.float64_refusals(pins) + diagnostics:
        raise cannot_convert(diagnostics)
    main.operators = builder().operators
    return Graph([main, *workspace().regions], record, output_names=[x for x, _ in named]), shapes


def _with_padding(
    names: Sequence[str],
    results: Sequence[Tensor | Selected | None],
    taken: set[str],
    walker: Walker,
    record: Record,
) -> list[tuple[str, Tensor | None]]:
    """Pad each output of varying length with zeros, and add its count after all the others."""
    found, counts = list[tuple[str, Tensor | None]](), list[tuple[str, Tensor | None]]()
    for name, x in zip(names, results, strict=True):
        if isinstance(x, Selected):
            count = f"{name}_count"
            while count in taken or count in walker.shapes:
                count += "_"
            cause = x.selection.diagnostic
            builder().origins = (Origin(cause.node or "", cause.op_type or ""),)
            record.padded[name], x = Padding(x.axis, count), compacted(x)
            counts.append((count, count_of(x.selection)))
            x = x.filled(0)
        found.append((name, x))
    builder().origins = ()
    return found + counts


def trial_types(
    model: onnx.ModelProto,
    folder: Path | None,
    pins: Pins,
    names: Sequence[str],
    options: LoweringOptions,
) -> dict[str, onnx.TypeProto]:
    """Lower the nodes that compute these tensors, and return the types and shapes that result."""
    tensors: dict[str, Tensor | None] = dict.fromkeys([*pins.refused, *pins.inputs])
    tensors |= {name: t.constant(data) for name, data in pins.constants.items()}
    with working_in(Workspace(Builder(), [])), t.storing(storage_for(model, options)):
        for name, (dtype, shape) in pins.inputs.items():
            with suppress(Unsupported):
                tensors[name] = _graph_input(Block(MAIN), name, dtype, shape)
        try:
            results = Walker(model, folder, options).lower_model(tensors, names)
        except Unsupported:
            return {}
    return {
        name: type_proto(x) for name, x in zip(names, results, strict=True) if isinstance(x, Tensor)
    }


def _within_window(name: str, present: Tensor, past: Tensor | None, record: Record) -> Tensor:
    """Cut a state's output to the length of its input, if it is a cache that has grown."""
    if past is None or past.source is None or (window := find_window(past, present)) is None:
        return present
    assert present.source is not None
    record.windows[name] = window
    # The name now stands for the window, so nothing may be compared with the whole cache.
    present.source.labels = tuple(x for x in present.source.labels if x.tensor != name)
    if present.source.producer:
        builder().inherit(present.source.producer)
    end = window.start + past.shape[window.axis]
    return t.slice_axis(present, window.axis, window.start, end)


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
