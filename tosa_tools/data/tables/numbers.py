"""Reads the numbers in a table's cells, with a decimal point or a decimal comma."""

import re

DECIMAL_MARKS = {"point": ".", "comma": ","}
_SPACES = " '\u00a0\u202f\u2019"  # These separate thousands under either mark.


def _pattern(mark: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+|\d+"
    digits = rf"(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[-+\u2212]?(?:(?:{digits})(?:e[-+]?\d+)?|nan|inf|infinity)", re.I)


_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_TO_PYTHON = {
    "point": str.maketrans("\u2212", "-", f",{_SPACES}"),
    "comma": str.maketrans("\u2212,", "-.", f".{_SPACES}"),
}


def is_number_with(decimal: str, cell: str) -> bool:
    return _PATTERNS[decimal].fullmatch(cell) is not None


def is_number(cell: str) -> bool:
    return is_number_with("point", cell) or is_number_with("comma", cell)


def as_literal(decimal: str, cell: str) -> str:
    """Respell a number in the way that Python reads it."""
    return cell.translate(_TO_PYTHON[decimal])
