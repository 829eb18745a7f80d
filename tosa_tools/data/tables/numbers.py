"""Reads the numbers in a table's cells, with a decimal point or a decimal comma."""

import re

_SPACES = " '\u00a0\u202f\u2019"  # These separate thousands under either mark.
_BOOLEANS = {"true": "1", "false": "0"}


def _pattern(mark: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+|\d+"
    digits = rf"(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+"
    unsigned = rf"(?:{digits})(?:[eE][-+]?\d+)?|(?ai:nan|inf|infinity)"
    return re.compile(rf"[-+\u2212]?(?:{unsigned})|(?ai:true|false)")


# U+2212 is the typographic minus, and U+FF0E the point that goes with full-width digits.
NUMBER = {"point": _pattern(".\uff0e", ","), "comma": _pattern(",", ".")}
_TO_PYTHON = {
    "point": str.maketrans("\u2212\uff0e", "-.", f",{_SPACES}"),
    "comma": str.maketrans("\u2212,", "-.", f".{_SPACES}"),
}


def is_number(cell: str) -> bool:
    return bool(NUMBER["point"].fullmatch(cell) or NUMBER["comma"].fullmatch(cell))


def is_whole(cell: str) -> bool:
    return cell.lstrip("-").isdigit()


def as_float(decimal: str, cell: str) -> float:
    return float(_BOOLEANS.get(cell.lower()) or cell.translate(_TO_PYTHON[decimal]))
