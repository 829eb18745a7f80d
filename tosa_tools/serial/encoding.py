"""Encodes plain tables as a flatbuffer.

A field that is left out, or None, is not written. Equal strings and equal lists of numbers are
written once, and so is a table that appears twice as the same object. A byte vector may be any
numpy array: its elements are copied straight into the result.

The builder keeps the buffer. Each table is packed into it whole, because the builder's own
field-by-field calls take most of the time for a graph of many operators.
"""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flatbuffers
import numpy as np

from tosa_tools.serial.schema import SCALARS, Field, Schema, Table

_DATA_ALIGNMENT = 8


def encode(schema: Schema, root: Table, expected_size: int = 1024) -> memoryview:
    """Encode the `root` table. Past 2 GiB, this raises the builder's BuilderSizeError."""
    builder = flatbuffers.Builder(0)
    # Unlike a bytearray or `np.zeros`, this asks for huge pages, which halves the time to write.
    builder.Bytes, builder.head = np.full(expected_size, 0, np.uint8).data, expected_size
    builder.Finish(_Encoder(schema, builder).table(schema.root, root), schema.identifier)
    return memoryview(builder.Bytes)[builder.Head() :]


class _Slot(NamedTuple):
    field: str
    position: int
    store: Callable[[Any], Any] | None  # None for a union, whose type the table names.
    is_offset: bool


class _WriteLayout(NamedTuple):
    """Holds the byte layout shared by all tables of one type that have the same fields."""

    body: struct.Struct
    alignment: int
    vtable: int
    slots: list[_Slot]


class _Encoder:
    """Writes tables into a builder. As there, an offset counts back from the buffer's end."""

    def __init__(self, schema: Schema, builder: flatbuffers.Builder) -> None:
        self._schema, self._builder = schema, builder
        self._layouts: dict[tuple[str, ...], _WriteLayout] = {}
        self._tables: dict[tuple[str, int], int] = {}
        self._strings: dict[str, int] = {}
        self._numbers: dict[tuple[str, tuple[Any, ...]], int] = {}

    def table(self, name: str, table: Table) -> int:
        if (identity := (name, id(table))) in self._tables:
            return self._tables[identity]
        key = (name, *[field for field, value in table.items() if value is not None])
        layout = self._layouts.get(key) or self._layouts.setdefault(key, self._layout(*key))
        stored = [
            store(table[field]) if store else self.table(table[f"{field}_type"], table[field])
            for field, _, store, _ in layout.slots
        ]
        offset = self._tables[identity] = self._claim(layout.body.size, layout.alignment)
        entries = [
            offset - slot.position - item if slot.is_offset else item
            for slot, item in zip(layout.slots, stored, strict=True)
        ]
        builder = self._builder
        layout.body.pack_into(builder.Bytes, builder.head, layout.vtable - offset, *entries)
        return offset

    def _layout(self, name: str, *present: str) -> _WriteLayout:
        codes, alignment, slots, positions = "<i", 4, [], {}
        for index, field in enumerate(self._schema.tables[name]):
            if field.name in present:
                scalar, store = self._storage(field)
                width = struct.calcsize(code := scalar or "I")
                codes += "x" * (-struct.calcsize(codes) % width)
                positions[index] = struct.calcsize(codes)
                slots.append(_Slot(field.name, positions[index], store, scalar is None))
                codes, alignment = codes + code, max(alignment, width)
        body = struct.Struct(codes)
        entries = [positions.get(index, 0) for index in range(max(positions, default=-1) + 1)]
        vtable = struct.pack(f"<{len(entries) + 2}H", 2 * len(entries) + 4, body.size, *entries)
        return _WriteLayout(body, alignment, self._put(vtable, 2), slots)

    def _storage(self, field: Field) -> tuple[str | None, Callable[[Any], Any] | None]:
        """Return a field's struct code (None for an offset) and the function that encodes it."""
        if field.is_union:
            return None, None
        code = SCALARS.get(field.type)
        target = self._string if field.type == "string" else partial(self.table, field.type)
        if field.is_vector and code:
            return None, self._bytes if field.type == "ubyte" else partial(self._scalars, code)
        if field.is_vector:
            return None, lambda entries: self._offsets(list(map(target, entries)))
        if enum := self._schema.enums.get(field.type):
            return SCALARS[enum.scalar], lambda member: enum.numbers.get(member, member)
        return (code, lambda number: number) if code else (None, target)

    def _claim(self, size: int, alignment: int, prefix: int = 0) -> int:
        """Reserve `size` aligned bytes and `prefix` bytes before them, and return their offset."""
        builder = self._builder
        builder.Prep(alignment, size)
        if builder.head < size + prefix:
            builder.Prep(1, size + prefix)
        builder.head -= size + prefix
        return int(len(builder.Bytes) - builder.head)

    def _put(self, content: bytes, alignment: int) -> int:
        offset, head = self._claim(len(content), alignment), self._builder.head
        self._builder.Bytes[head : head + len(content)] = content
        return offset

    def _string(self, text: str) -> int:
        if text not in self._strings:
            encoded = text.encode(errors="backslashreplace")
            self._strings[text] = self._put(struct.pack("<I", len(encoded)) + encoded + b"\0", 4)
        return self._strings[text]

    def _bytes(self, data: Any) -> int:
        source = data if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
        offset, builder = self._claim(source.nbytes, _DATA_ALIGNMENT, 4), self._builder
        struct.pack_into("<I", builder.Bytes, builder.head, source.nbytes)
        np.ndarray(source.shape, source.dtype, builder.Bytes, builder.head + 4)[...] = source
        return offset

    def _scalars(self, code: str, entries: Any) -> int:
        if (key := (code, tuple(entries))) not in self._numbers:
            count, width, builder = len(entries), struct.calcsize(code), self._builder
            self._numbers[key] = self._claim(count * width, max(width, 4), 4)
            struct.pack_into(f"<I{count}{code}", builder.Bytes, builder.head, count, *entries)
        return self._numbers[key]

    def _offsets(self, targets: list[int]) -> int:
        offset, builder = self._claim(4 * len(targets) + 4, 4), self._builder
        entries = [offset - 4 * place - target for place, target in enumerate(targets, 1)]
        struct.pack_into(
            f"<{len(entries) + 1}I", builder.Bytes, builder.head, len(entries), *entries
        )
        return offset
