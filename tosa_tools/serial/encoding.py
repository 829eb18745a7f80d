"""A schema and plain tables in, bytes out.

A field that is left out, or None, is not written. Equal strings and lists are written once, and
so is a table that appears twice as the same object. A byte vector may be any numpy array: its
elements are copied straight into the result.
"""

import struct
from typing import Any

import flatbuffers
import numpy as np

from tosa_tools.serial.schema import SCALARS, Field, Schema, Table

_DATA_ALIGNMENT = 8
_SLOT_WRITERS = {
    "bool": flatbuffers.Builder.PrependBoolSlot,
    "int8": flatbuffers.Builder.PrependInt8Slot,
    "ubyte": flatbuffers.Builder.PrependUint8Slot,
    "int16": flatbuffers.Builder.PrependInt16Slot,
    "int32": flatbuffers.Builder.PrependInt32Slot,
    "uint32": flatbuffers.Builder.PrependUint32Slot,
    "int64": flatbuffers.Builder.PrependInt64Slot,
    "uint64": flatbuffers.Builder.PrependUint64Slot,
    "float32": flatbuffers.Builder.PrependFloat32Slot,
}


def encode(schema: Schema, root: Table, expected_size: int = 1024) -> memoryview:
    """Raises the builder's BuilderSizeError past 2 GiB."""
    builder = flatbuffers.Builder(expected_size)
    builder.Finish(_Encoder(schema, builder).table(schema.root, root), schema.identifier)
    return memoryview(builder.Bytes)[builder.Head() :]


class _Encoder:
    def __init__(self, schema: Schema, builder: flatbuffers.Builder) -> None:
        self._schema, self._builder = schema, builder
        self._tables: dict[tuple[str, int], int] = {}
        self._strings: dict[str, int] = {}
        self._lists: dict[tuple[str, tuple[Any, ...]], int] = {}

    def table(self, name: str, table: Table) -> int:
        if (key := (name, id(table))) in self._tables:
            return self._tables[key]
        fields, slots = self._schema.tables[name], []
        for slot, field in enumerate(fields):
            value = table.get(field.name)
            if value is not None:
                slots.append((slot, *self._stored(field, value, table)))
        builder = self._builder
        builder.StartObject(len(fields))
        for slot, scalar, value in slots:
            if scalar:
                _SLOT_WRITERS[scalar](builder, slot, value, None)
            else:
                builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        return self._tables.setdefault(key, builder.EndObject())

    def _stored(self, field: Field, value: Any, table: Table) -> tuple[str | None, Any]:
        """What goes into the table itself: a scalar with its type, or None and an offset."""
        if field.is_vector:
            return None, self._vector(field.type, value)
        if field.type == "string":
            return None, self._string(value)
        if field.is_union:
            return None, self.table(table[f"{field.name}_type"], value)
        if enum := self._schema.enums.get(field.type):
            return enum.scalar, enum.numbers[value] if isinstance(value, str) else value
        if field.type in SCALARS:
            return field.type, value
        return None, self.table(field.type, value)

    def _reserve(self, count: int, size: int, alignment: int = 4) -> int:
        """Make room for a vector and write its length. Gives the position of its entries."""
        builder = self._builder
        builder.Prep(alignment, size)
        builder.Prep(1, size + 4)
        builder.head -= size + 4
        struct.pack_into("<I", builder.Bytes, builder.head, count)
        return int(builder.head + 4)

    def _string(self, text: str) -> int:
        if text not in self._strings:
            encoded = text.encode(errors="backslashreplace")
            start = self._reserve(len(encoded), len(encoded) + 1)
            self._builder.Bytes[start : start + len(encoded)] = encoded
            self._strings[text] = self._builder.Offset()
        return self._strings[text]

    def _bytes(self, data: Any) -> int:
        source = data if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
        start = self._reserve(source.nbytes, source.nbytes, _DATA_ALIGNMENT)
        np.ndarray(source.shape, source.dtype, self._builder.Bytes, start)[...] = source
        return int(self._builder.Offset())

    def _vector(self, kind: str, entries: Any) -> int:
        if kind == "ubyte":
            return self._bytes(entries)
        if kind in SCALARS:
            return self._list(SCALARS[kind], tuple(entries))
        if kind == "string":
            return self._list("", tuple(map(self._string, entries)))
        return self._list("", tuple(self.table(kind, entry) for entry in entries))

    def _list(self, code: str, entries: tuple[Any, ...]) -> int:
        """Scalars of this `struct` code; without one, offsets."""
        if (key := (code, entries)) not in self._lists:
            width = struct.calcsize(code or "I")
            start = self._reserve(len(entries), width * len(entries), max(width, 4))
            offset = self._lists[key] = self._builder.Offset()
            if not code:
                entries = tuple(offset - 4 * place - to for place, to in enumerate(entries, 1))
            struct.pack_into(f"<{len(entries)}{code or 'I'}", self._builder.Bytes, start, *entries)
        return self._lists[key]
