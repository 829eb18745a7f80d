"""Describes a TOSA file's inputs and outputs as an ONNX graph, so that it can be a reference."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.provenance import Encoding, Record
from tosa_tools.reference.signatures import Matched, Matcher
from tosa_tools.runtime.ports import Port, plain_encoding
from tosa_tools.support.errors import UsageError


def match_files(reference: Graph, candidate: Graph) -> tuple[Matched, Matched]:
    """Match both files to the reference's names, with real values and any recorded ONNX layout."""
    own, other = reference.record or Record(), candidate.record or Record()
    for name in own.constants.keys() & other.constants.keys():
        values = own.constants[name], other.constants[name]
        if not np.array_equal(*values, equal_nan=True):
            raise UsageError(f"the files fix input '{name}' to {values[0]} and to {values[1]}")
    constants = other.constants | own.constants
    is_foreign = reference.record is None
    warnings: list[str] = []
    if is_foreign and candidate.record:
        reference = _with_borrowed_record(reference, candidate, warnings)
    elif reference.record and not candidate.record:
        candidate = _with_borrowed_record(candidate, reference, warnings)
    interface = _interface(reference, constants)
    first, second = (
        Matcher(
            interface, _with_constants(graph, constants), "reference file", is_foreign
        ).matched()
        for graph in (reference, candidate)
    )
    second.warnings.extend(warnings)
    return first, second


def _with_constants(graph: Graph, constants: dict[str, Any]) -> Graph:
    return replace(graph, record=replace(graph.record or Record(), constants=constants))


def _with_borrowed_record(graph: Graph, lender: Graph, warnings: list[str]) -> Graph:
    """Give a graph without a record the input and output descriptions of `lender`.

    A tensor with the same type and shape as the other file's is taken to mean the same.
    """
    record, ours, theirs = lender.record or Record(), graph.main, lender.main
    inputs = _borrowed(ours.inputs, theirs.inputs, record.inputs)
    outputs = _borrowed(ours.outputs, theirs.outputs, record.outputs)
    warnings += [
        f"one file records no scale for '{name}', so the other's is used for both"
        for name, encoding in (inputs | outputs).items()
        if encoding.params
    ]
    return replace(graph, record=Record(inputs=inputs, outputs=outputs))


def _borrowed(
    values: Sequence[Value], others: Sequence[Value], ports: Mapping[str, Encoding]
) -> dict[str, Encoding]:
    named, ours = {other.name: other for other in others}, {value.name for value in values}
    spare = (other for other in others if other.name not in ours)
    found = {}
    for value in values:
        counterpart = named.get(value.name) or next(spare, None)
        if (
            counterpart
            and counterpart.name in ports
            and (counterpart.dtype, counterpart.shape) == (value.dtype, value.shape)
        ):
            found[value.name] = replace(ports[counterpart.name], range=None)
    return found


def _interface(graph: Graph, constants: Mapping[str, Any]) -> onnx.GraphProto:
    record, main = graph.record or Record(), graph.main
    inputs = [_declared(value, record.inputs) for value in main.inputs]
    taken = {value.name for value in main.inputs}
    inputs += [onnx.ValueInfoProto(name=name) for name in constants if name not in taken]
    outputs = [_declared(value, record.outputs) for value in main.outputs]
    producer = onnx.helper.make_node("Tosa", [], [value.name for value in main.outputs])
    return onnx.helper.make_graph([producer], "interface", inputs, outputs)


def _declared(value: Value, ports: Mapping[str, Encoding]) -> onnx.ValueInfoProto:
    encoding = ports.get(value.name) or plain_encoding(value)
    if encoding.perm and sorted(encoding.perm) != list(range(value.rank)):
        raise UsageError(f"the record gives '{value.name}' a layout that does not suit its rank")
    port = Port(value.name, value, encoding)
    element = onnx.helper.np_dtype_to_tensor_dtype(port.real_dtype)
    return onnx.helper.make_tensor_value_info(value.name, element, port.real_shape)
