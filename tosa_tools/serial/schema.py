"""Parses the part of FlatBuffers' schema language that our own schemas use."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

# A plain table: scalars, enum names, strings, byte buffers, lists and other tables, by field name.
Table = dict[str, Any]

# Each scalar type, with its code in `struct`.
SCALARS = {
    "bool": "?",
    "int8": "b",
    "ubyte": "B",
    "int16": "h",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float32": "f",
}

_DEFINITION = re.compile(r"(table|enum|union)\s+(\w+)\s*(?::\s*(\w+)\s*)?\{([^}]*)\}")
_FIELD = re.compile(r"(\w+)\s*:\s*(\[?)(\w+)\]?\s*(?:=\s*([\w-]+))?\s*(?:\(([^)]*)\))?\s*;")


@dataclass(frozen=True)
class Enumeration:
    scalar: str
    names: dict[int, str]
    numbers: dict[str, int]


@dataclass(frozen=True)
class Field:
    """Describes one field of a table.

    A union takes two fields: `NAME_type` holds the name of the table, and `NAME` the table.
    """

    name: str
    type: str
    is_vector: bool = False
    default: Any = None  # What an absent field reads as.
    is_union: bool = False


@dataclass(frozen=True)
class Schema:
    identifier: bytes
    root: str
    enums: dict[str, Enumeration]  # Unions too.
    tables: dict[str, tuple[Field, ...]]


@cache
def load_schema(name: str) -> Schema:
    here = Path(__file__).parent
    packaged = here / "schemas"
    folder = packaged if packaged.is_dir() else here.parents[1] / "schema"
    return parse_schema((folder / f"{name}.fbs").read_text(encoding="utf-8"))


def parse_schema(text: str) -> Schema:
    text = re.sub(r"//.*", "", text)
    definitions = _DEFINITION.findall(text)
    unions = {name for kind, name, _, _ in definitions if kind == "union"}
    enums = {
        name: _enumeration(scalar or "ubyte", body if kind == "enum" else f"NONE,{body}")
        for kind, name, scalar, body in definitions
        if kind != "table"
    }
    tables = {
        name: _fields(body, enums, unions) for kind, name, _, body in definitions if kind == "table"
    }
    (identifier,) = re.findall(r'file_identifier\s+"(\w{4})"', text)
    (root,) = re.findall(r"root_type\s+(\w+)", text)
    return Schema(identifier.encode(), root, enums, tables)


def _enumeration(scalar: str, body: str) -> Enumeration:
    names, number = {}, -1
    for name, given in re.findall(r"(\w+)\s*(?:=\s*(\d+))?", body):
        number = int(given) if given else number + 1
        names[number] = name
    return Enumeration(scalar, names, {name: number for number, name in names.items()})


def _fields(body: str, enums: dict[str, Enumeration], unions: set[str]) -> tuple[Field, ...]:
    fields = []
    for name, bracket, kind, given, _ in _FIELD.findall(body):
        if bracket:
            fields.append(Field(name, kind, True, b"" if kind == "ubyte" else ()))
        elif kind in unions:
            fields += [
                Field(f"{name}_type", kind, default="NONE"),
                Field(name, kind, is_union=True),
            ]
        elif kind in enums:
            fields.append(Field(name, kind, default=given or enums[kind].names[0]))
        elif kind in SCALARS:
            default = given == "true" if kind == "bool" else int(given or 0)
            fields.append(Field(name, kind, default=default))
        else:
            fields.append(Field(name, kind, default="" if kind == "string" else None))
    return tuple(fields)
