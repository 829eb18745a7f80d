"""Spells names, text, numbers and arrays in C99."""

import re
from typing import Any

import numpy as np

from tosa_tools.spec.types import Array

_VALUES_PER_LINE = 16
_INT32_MIN = -(2**31)


def identifier(stem: str) -> str:
    """Turn a file's stem into the prefix of C identifiers."""
    word = re.sub(r"[^a-z0-9]+", "_", stem.lower()).strip("_")
    return word if word[:1].isalpha() else f"model_{word}".rstrip("_")


def string_literal(text: str) -> str:
    """Quote any text. Everything that could end a literal or begin a trigraph is escaped."""
    encoded = text.encode(errors="backslashreplace")
    escaped = re.sub(rb"[^\w .:/-]", lambda match: b"\\%03o" % match[0][0], encoded)
    return f'"{escaped.decode()}"'


def float_literal(value: float) -> str:
    return f"{np.format_float_scientific(np.float32(value), trim='0')}f"


def integer_literal(value: int) -> str:
    # In C the minus is an operator, and 2147483648 does not fit an int.
    return "INT32_MIN" if value == _INT32_MIN else f"{value}u" if value >= 2**31 else str(value)


def type_name(dtype: np.dtype[Any]) -> str:
    return "uint8_t" if dtype.kind == "b" else f"{dtype.name}_t"


def initializer(array: Array) -> str:
    """Spell an array's elements in flat order, between braces."""
    values = array.astype(np.uint8) if array.dtype.kind == "b" else array
    spell = str if values.itemsize < 4 else integer_literal
    flat = values.ravel()
    lines = (
        ",".join(map(spell, flat[start : start + _VALUES_PER_LINE].tolist()))
        for start in range(0, flat.size, _VALUES_PER_LINE)
    )
    return "{\n    " + ",\n    ".join(lines) + "\n}"
