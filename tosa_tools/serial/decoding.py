"""Decodes a flatbuffer into plain tables. No offset or length in the bytes is trusted.

Every field is present in the result. An enum value that has no name stays a number, and
byte vectors are views of the buffer.
"""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tosa_tools.serial.schema import SCALARS, Field, Schema, Table
from tosa_tools.support.files import Buffer

_UOFFSET = struct.Struct("<I").unpack_from
_SOFFSET = struct.Struct("<i").unpack_from

# Many offsets may point at one object, so work is counted: a unit for each table, each entry
# of a list and each run of text. Files without sharing use less than half a unit per byte.
_UNITS_PER_BYTE = 2
_SPARE_UNITS = 4096
_TEXT_PER_UNIT = 256

Reader = Callable[[int], Any]


class DamageError(Exception):
    """The bytes are not a flatbuffer of this schema. The reader adds the file's name."""


class _ReadLayout(NamedTuple):
    size: int
    defaults: Table
    present: list[tuple[str, int, Reader]]
    unions: list[tuple[str, int]]


def decode(schema: Schema, data: Buffer) -> Table:
    decoder = _Decoder(schema, data)
    return decoder.table(schema.root, decoder.root())


def decode_field(schema: Schema, data: Buffer, name: str) -> Any:
    """Decode one field of the root table.

    Only the fields up to `name` are read, so the rest may follow any schema.
    """
    fields = schema.tables[schema.root]
    count = [field.name for field in fields].index(name) + 1
    tables = schema.tables | {schema.root: fields[:count]}
    return decode(Schema(schema.identifier, schema.root, schema.enums, tables), data)[name]


class _Decoder:
    def __init__(self, schema: Schema, data: Buffer) -> None:
        self._schema, self._data, self._size = schema, data, len(data)
        self._budget = _UNITS_PER_BYTE * len(data) + _SPARE_UNITS
        self._layouts: dict[tuple[str, int], _ReadLayout] = {}
        self._strings: dict[int, str] = {}

    def root(self) -> int:
        self._require(0, 8, "the header")
        return int(_UOFFSET(self._data, 0)[0])

    def _require(self, start: int, length: int, what: str) -> None:
        if start < 0 or start + length > self._size:
            raise DamageError(
                f"{what} at byte {start} lies outside its {self._size} bytes; it may be cut short"
            )

    def _spend(self, units: int) -> None:
        self._budget -= units
        if self._budget < 0:
            raise DamageError("its offsets describe far more content than its size can hold")

    def table(self, name: str, position: int) -> Table:
        self._require(position, 4, name)
        key = name, position - _SOFFSET(self._data, position)[0]
        layout = self._layouts.get(key) or self._layouts.setdefault(key, self._layout(*key))
        self._require(position, layout.size, name)
        self._spend(1)
        table = layout.defaults.copy()
        for field, offset, read in layout.present:
            table[field] = read(position + offset)
        for field, offset in layout.unions:
            if (member := table[f"{field}_type"]) in self._schema.tables:
                table[field] = self._table_at(member, position + offset)
        return table

    def _layout(self, name: str, vtable: int) -> _ReadLayout:
        what = f"the field list of {name}"
        self._require(vtable, 4, what)
        length, size = struct.unpack_from("<HH", self._data, vtable)
        if length < 4 or length % 2 or size < 4:
            raise DamageError(f"{what} at byte {vtable} has an impossible size")
        self._require(vtable, length, what)
        fields = self._schema.tables[name]
        self._spend(len(fields))
        count = min(len(fields), length // 2 - 2)  # Fields that we do not know are passed over.
        layout = _ReadLayout(size, {field.name: field.default for field in fields}, [], [])
        offsets = struct.unpack_from(f"<{count}H", self._data, vtable + 4)
        for field, offset in zip(fields, offsets, strict=False):
            if not offset:
                continue
            width, read = self._reader(field)
            if offset < 4 or offset + width > size:
                raise DamageError(f"{what} at byte {vtable} puts {field.name} outside the table")
            if field.is_union:
                layout.unions.append((field.name, offset))
            else:
                layout.present.append((field.name, offset, read))
        return layout

    def _reader(self, field: Field) -> tuple[int, Reader]:
        """Return a field's width in its table, and the function that reads it from there."""
        if field.is_vector:
            return 4, partial(self._vector, field.type, field.name)
        if field.type == "string":
            return 4, self._string
        if field.is_union or field.type in self._schema.tables:
            return 4, partial(self._table_at, field.type)
        enum = self._schema.enums.get(field.type)
        scalar = struct.Struct(f"<{SCALARS[enum.scalar if enum else field.type]}")
        unpack, data, names = scalar.unpack_from, self._data, enum.names if enum else {}
        return scalar.size, lambda position: names.get(number := unpack(data, position)[0], number)

    def _table_at(self, name: str, position: int) -> Table:
        return self.table(name, position + _UOFFSET(self._data, position)[0])

    def _extent(self, position: int, width: int, what: str) -> tuple[int, int]:
        """Return the start and the length of the vector that `position` points to."""
        position += _UOFFSET(self._data, position)[0]
        self._require(position, 4, what)
        (count,) = _UOFFSET(self._data, position)
        self._require(position + 4, count * width, what)
        return position + 4, count

    def _string(self, position: int) -> str:
        target = position + _UOFFSET(self._data, position)[0]
        if (text := self._strings.get(target)) is None:
            start, length = self._extent(position, 1, "a string")
            if self._data[start + length : start + length + 1] != b"\0":
                raise DamageError(f"the string at byte {target} has no end; it may be cut short")
            try:
                text = self._strings[target] = self._data[start : start + length].decode()
            except UnicodeDecodeError:
                raise DamageError(f"the string at byte {target} is not UTF-8") from None
        if len(text) >= _TEXT_PER_UNIT:
            self._spend(len(text) // _TEXT_PER_UNIT)
        return text

    def _vector(self, kind: str, name: str, position: int) -> Any:
        code = SCALARS.get(kind)
        start, count = self._extent(position, struct.calcsize(code or "I"), f"the list of {name}")
        if kind == "ubyte":
            return memoryview(self._data)[start : start + count]
        self._spend(count)
        if code:
            return struct.unpack_from(f"<{count}{code}", self._data, start)
        read = self._string if kind == "string" else partial(self._table_at, kind)
        return list(map(read, range(start, start + 4 * count, 4)))
