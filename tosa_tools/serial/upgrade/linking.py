"""Reads the blocks, types and tensor data of a 0.80 file, and upgrades them to a 1.0 graph."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from tosa_tools.ir.graph import MAIN, Graph, Operator, Value
from tosa_tools.serial import elements
from tosa_tools.serial.decoding import DamageError, decode
from tosa_tools.serial.linking import (
    BlockLinker,
    DataStore,
    check_names,
    ensure_entry_point,
    version_text,
)
from tosa_tools.serial.schema import Schema, Table, load_schema
from tosa_tools.serial.upgrade.blocks import upgrade_block
from tosa_tools.serial.upgrade.rewrite import OldBlock
from tosa_tools.spec.types import Array, DType, Shape
from tosa_tools.support.diagnostics import Code, Diagnostic
from tosa_tools.support.files import Buffer

_SIGNED = {"UINT8": "INT8", "UINT16": "INT16"}
_LATER_FIELDS = {"block_shape": "UNKNOWN", "scale_type": "UNKNOWN"}


def read_upgraded(data: Buffer, stamped: bool) -> Graph:
    schema = load_schema("tosa_0_80")
    root = decode(schema, data) if stamped else _decode_unstamped(schema, data)
    version = version_text(root["version"]) if stamped else "0.80 (unstamped)"
    graph, store = Graph([], version=version, upgraded=True), DataStore(data)
    for region, table in _entry_point_first(root["regions"]):
        check_names(region, table["name"])
        diagnostics: list[Diagnostic] = []
        linker = _Linker(table, schema, store, diagnostics)
        graph.diagnostics += upgrade_block(linker.source, diagnostics)
        if region != table["name"]:
            linker.block.region = region
        graph.blocks.append(linker.block)
    ensure_entry_point(graph)
    return graph


def _decode_unstamped(schema: Schema, data: Buffer) -> Table:
    try:
        return decode(schema, data)
    except DamageError as damage:
        with suppress(DamageError):
            return decode(with_variable_first(schema), data)
        raise DamageError(f"{damage}; its version stamp is empty, so it may predate 0.80") from None


def with_variable_first(schema: Schema) -> Schema:
    """Return the schema with a tensor's `variable` field before its `data`.

    Variables were introduced in this layout, and Arm's example of them still has it.
    """
    name, shape, dtype, data, variable, *rest = schema.tables["TosaTensor"]
    fields = name, shape, dtype, variable, data, *rest
    return replace(schema, tables=schema.tables | {"TosaTensor": fields})


def _entry_point_first(regions: list[Table]) -> list[tuple[str, Table]]:
    """Pair each block with its region's name, with the entry point first.

    A block that shares a region gets a region of its own.
    """
    found = []
    for region in regions:
        names = {table["name"] for table in region["blocks"]}
        for index, table in enumerate(region["blocks"]):
            heads_region = index == 0 and region["name"] not in names
            found.append((region["name"] if heads_region else table["name"], table))
    found.sort(key=lambda item: (item[1]["name"] != MAIN, item[0] != MAIN))
    return [(MAIN, table | {"name": MAIN}) for _, table in found[:1]] + found[1:]


def _operators(block: Table) -> list[Table]:
    """Return a block's operators, without the empty CONST of any block input.

    Arm's writer leaves such a CONST in place when the caller is to supply the constant.
    """
    given = set(block["inputs"]) - {table["name"] for table in block["tensors"] if table["data"]}
    return [
        table | {"location": {"text": f"0.80 operator {index}, {table['op']}"}}
        for index, table in enumerate(block["operators"])
        if not (table["op"] == "CONST" and table["outputs"] and given.issuperset(table["outputs"]))
    ]


class _Linker(BlockLinker):
    """Builds a 0.80 block, leaving its operators and the ranks of its shapes as they are."""

    def __init__(
        self, table: Table, schema: Schema, store: DataStore, diagnostics: list[Diagnostic]
    ):
        self._unsigned: set[Value] = set()
        self._tables: dict[Operator, tuple[str, Table]] = {}
        table = table | {"shapes": (), "operators": _operators(table)}
        super().__init__(table, schema, store, diagnostics)
        self.source = OldBlock(self.block, self._tables, self._unsigned)

    def _tensor(self, table: Table) -> Value:
        dtype = table["type"]
        if dtype == DType.SHAPE:
            return self._shape_tensor(table)
        value = super()._tensor(table | _LATER_FIELDS | {"type": _SIGNED.get(dtype, dtype)})
        if dtype in _SIGNED:
            self._unsigned.add(value)
        return value

    def _shape_tensor(self, table: Table) -> Value:
        shape = table["shape"]
        if table["variable"] or table["is_unranked"] or len(shape) > 2 or min((0, *shape)) < 0:
            message = "is a shape, so it must be static, of rank 2 at most, and no variable"
            return self._unusable(table, Code.NO_UPGRADE, message)
        value = self._shape(table | {"rank": Value(DType.SHAPE, shape).size})
        if value.dtype is DType.SHAPE:
            value.shape = shape
        return value

    def _unpack(self, value: Value, stored: elements.Bytes) -> Array | None:
        shape = value.shape
        if value.dtype is DType.SHAPE and (entries := _shape_entries(stored, shape)) is not None:
            return entries
        wide = value.dtype is DType.BF16 and min(shape, default=1) > 0
        if wide and not elements.length_problem(stored, DType.FP32, shape):
            with np.errstate(all="ignore"):
                return elements.unpack(stored, DType.FP32, shape).astype(value.dtype.numpy)
        return super()._unpack(value, stored)

    def _read_settings(self, operator: Operator, table: Table) -> None:
        stored = table["attribute"] or {}
        for item in stored.values():
            if isinstance(item, memoryview):
                self._store.counted(item)
        self._tables[operator] = (str(table["attribute_type"]) if stored else "NONE", stored)


def _shape_entries(stored: elements.Bytes, shape: Shape) -> Array | None:
    """Decode a shape constant, whose entries take either 6 or 8 bytes.

    Where padding lets both widths fit, reading 6 as 8 gives absurd sizes, which tells them apart.
    """
    low, high = DType.INT32.limits
    for width in (DType.SHAPE, DType.INT48):
        if not elements.length_problem(stored, width, shape):
            entries = elements.unpack(stored, width, shape)
            if width is DType.INT48 or ((entries >= low) & (entries <= high)).all():
                return entries
    return None
