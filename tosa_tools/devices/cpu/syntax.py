"""Spells names, text, numbers and arrays in C99."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tosa_tools.spec.types import Array, DType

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
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.format_float_scientific(np.float32(value), trim='0')}f"


def integer_literal(value: int) -> str:
    # In C the minus is an operator, and 2147483648 does not fit an int.
    return "INT32_MIN" if value == _INT32_MIN else f"{value}u" if value >> 31 == 1 else str(value)


def literal(value: Any, dtype: DType) -> str:
    """Spell a number so that it can stand beside any operator."""
    text = float_literal(float(value)) if dtype.is_float else str(int(value))
    text = integer_literal(int(value)) if dtype is DType.INT32 else text
    return f"({text})" if text.startswith("-") else text


def type_name(dtype: np.dtype[Any]) -> str:
    return {"b": "uint8_t", "f": "float"}.get(dtype.kind, f"{dtype.name}_t")


def c_type(dtype: DType) -> str:
    return type_name(dtype.numpy)


def initializer(array: Array) -> str:
    """Spell an array's elements in flat order, between braces."""
    values = array.astype(np.uint8) if array.dtype.kind == "b" else array
    spell: Callable[[Any], str] = integer_literal if values.itemsize == 4 else str
    spell = float_literal if values.dtype.kind == "f" else spell
    flat = values.ravel()
    lines = (
        ",".join(map(spell, flat[start : start + _VALUES_PER_LINE].tolist()))
        for start in range(0, flat.size, _VALUES_PER_LINE)
    )
    return "{\n    " + ",\n    ".join(lines) + "\n}"
