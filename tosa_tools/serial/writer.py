"""Writes a valid, finalised graph in the form that every consumer of TOSA 1.0 accepts."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from flatbuffers.builder import BuilderSizeError

from tosa_tools.ir.graph import MAIN, Block, Graph, Operator, Value
from tosa_tools.serial import elements
from tosa_tools.serial.encoding import encode
from tosa_tools.serial.record import location_text
from tosa_tools.serial.schema import Table, load_schema
from tosa_tools.serial.variables import with_plain_variables
from tosa_tools.spec.types import Array, DType
from tosa_tools.support.errors import ConversionError
from tosa_tools.support.garbage import rare_collections

MAX_FILE_BYTES = 2**31 - 1

_STAMP = {"_major": 1, "_minor": 0, "_patch": 0, "_draft": False}
_BYTES_PER_TABLE = 96  # A generous guess, so that the buffer need not grow.


@rare_collections()
def write_graph(graph: Graph) -> memoryview:
    """Serialise a graph. The same graph always gives the same bytes."""
    graph = with_plain_variables(graph)
    data_bytes = sum(
        value.dtype.byte_size(value.size)
        for block in graph.blocks
        for value in block.values
        if _stored_data(value) is not None
    )
    if data_bytes > MAX_FILE_BYTES:
        raise _too_large(data_bytes)
    tables = _Tables(graph)
    expected = min(data_bytes + tables.overhead, MAX_FILE_BYTES + 1)
    try:
        result = encode(load_schema("tosa_1_0"), tables.root, expected)
    except BuilderSizeError:
        raise _too_large(data_bytes) from None
    if len(result) > MAX_FILE_BYTES:
        raise _too_large(data_bytes)
    return result


def _too_large(data_bytes: int) -> ConversionError:
    return ConversionError(
        f"the model does not fit in a TOSA file: its constants alone take {data_bytes:,} bytes, "
        f"and the limit for the whole file is 2 GiB ({MAX_FILE_BYTES:,} bytes)"
    )


def _stored_data(value: Value) -> Array | None:
    return value.variable.initial if value.variable else value.data


def _region_names(graph: Graph) -> dict[Block, str]:
    """Give each region and its block one unique name, since consumers look up either."""
    names, taken = {graph.main: MAIN}, {MAIN}
    for index, block in enumerate(graph.blocks[1:], 1):
        name = block.region or block.name
        while not name or name in taken:
            name += f"_{index}"
        names[block] = name
        taken.add(name)
    return names


class _Tables:
    """Builds a graph's plain tables, and a bound on the bytes that they take without its data."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._enums = graph, load_schema("tosa_1_0").enums
        self._shared: dict[Hashable, Table] = {}
        self.overhead = 4096
        names = _region_names(graph)
        self._callees = {name: names[block] for name, block in graph.blocks_by_name().items()}
        regions = [{"name": n, "blocks": [self._block(block, n)]} for block, n in names.items()]
        self.root = {"version": _STAMP, "regions": regions}

    def _block(self, block: Block, name: str) -> Table:
        self.overhead += 2 * _BYTES_PER_TABLE + 4 * len(block.inputs + block.outputs) + len(name)
        return {
            "name": name,
            "operators": [self._operator(operator, block) for operator in block.operators],
            "tensors": [self._value(v) for v in block.values if v.dtype is not DType.SHAPE],
            "shapes": [self._value(v) for v in block.values if v.dtype is DType.SHAPE],
            "inputs": [value.name for value in block.inputs],
            "outputs": [value.name for value in block.outputs],
        }

    def _value(self, value: Value) -> Table:
        self.overhead += _BYTES_PER_TABLE + len(value.name.encode(errors="backslashreplace"))
        table: Table = {"name": value.name}
        if (data := _stored_data(value)) is not None:
            table["data"] = elements.pack(data, value.dtype)
        if value.dtype is DType.SHAPE:
            return table | {"rank": value.size}
        if value.variable:
            table |= {"variable": True, "variable_name": value.variable.name}
        return table | {"shape": value.shape, "type": value.dtype}

    def _operator(self, operator: Operator, block: Block) -> Table:
        self.overhead += _BYTES_PER_TABLE + 4 * (len(operator.inputs) + len(operator.outputs))
        first = operator is block.operators[0]
        record = self._graph.record if first and block is self._graph.main else None
        text = location_text(operator, block.inputs if first else (), record)
        return {
            "op": operator.kind,
            "attribute_type": self._enums["Attribute"].names[
                self._enums["Op"].numbers[operator.kind]
            ],
            "attribute": self._attributes(operator),
            "inputs": [value.name for value in operator.inputs],
            "outputs": [value.name for value in operator.outputs],
            "location": self._share(text, {"text": text}, len(text)) if text else None,
        }

    def _attributes(self, operator: Operator) -> Table:
        table = {name: self._attribute(operator, name) for name in operator.spec.attributes}
        size = sum(4 * len(item) for item in table.values() if isinstance(item, tuple | bytes))
        return self._share((operator.kind, *table.values()), table, size)

    def _attribute(self, operator: Operator, name: str) -> Any:
        value = operator.attributes[name]
        if operator.regions:
            return self._callees[value]
        if operator.kind == "CLAMP" and name != "nan_mode":
            return np.asarray(value, operator.inputs[0].dtype.numpy).tobytes().ljust(8, b"\0")
        if isinstance(value, np.generic):
            return value.item()
        return tuple(value) if isinstance(value, list) else value

    def _share(self, key: Hashable, table: Table, size: int) -> Table:
        if key not in self._shared:
            self.overhead += _BYTES_PER_TABLE + size
        return self._shared.setdefault(key, table)
