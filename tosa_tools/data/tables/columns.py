"""Chooses the columns of a table that make up an input."""

import re
import unicodedata
from collections.abc import Sequence
from math import prod

from tosa_tools.data.coercion import Expected
from tosa_tools.data.tables.layout import Table
from tosa_tools.data.tables.numbers import is_number
from tosa_tools.errors import UsageError, abridged, nearest_hint, wrong_option
from tosa_tools.messages import Message, Option


def comparable(name: str) -> str:
    """Drop what differs between two exports of one name: case, spacing and a comment's mark."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold()).lstrip("#")


def named_columns(table: Table, wanted: Sequence[str | int], port: Expected) -> list[int]:
    """Return the columns that the user gave by name, by number from 1, or as a range like 2-5."""
    columns = [column for item in wanted for column in _find(table, str(item))]
    if len(columns) != prod(port.shape):
        reason = f"it gives {len(columns)} column(s), but {port} takes {prod(port.shape)} values"
        raise wrong_option("columns", reason)
    return columns


def _find(table: Table, item: str) -> Sequence[int]:
    width = len(table.rows[0].cells)
    if numbers := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", item):
        first, last = int(numbers[1]), int(numbers[2] or numbers[1])
        if not 1 <= first <= last <= width:
            raise wrong_option("columns", f"{table.path} has columns 1 to {width}, and not {item}")
        return range(first - 1, last)
    for header in table.headers:
        found = [i for i, name in enumerate(header.cells) if comparable(name) == comparable(item)]
        if len(found) > 1:
            raise wrong_option("columns", f"{table.path} has '{item}' twice; give its number")
        if found:
            return found
    hint = nearest_hint(item, table.headers[0].cells) if table.headers else "it has no header"
    raise wrong_option("columns", f"{table.path} has no column '{item}'; {hint}")


def numeric_columns(table: Table, port: Expected) -> tuple[list[int], list[str]]:
    """Return the columns that hold numbers, and a warning that names the others."""
    every, size = range(len(table.rows[0].cells)), prod(port.shape)
    own = [column for column in every if table.name(column) == port.name]
    if size == len(own) == 1:
        return own, []
    used = [column for column in every if any(is_number(row.cells[column]) for row in table.rows)]
    if used[:1] == [0] and _is_row_index(table):
        used = used[1:]
    skipped = abridged(
        table.label(column)
        for column in sorted({*every} - {*used})
        if table.name(column) or any(row.cells[column] for row in table.rows)
    )
    if len(used) == size:
        return used, [f"{table.path}: skipped column(s) {skipped}, which hold no data"] * bool(
            skipped
        )
    fault = f"{table.path} has {len(used)} column(s) of numbers"
    fault += f" ({abridged(map(table.label, used))})" * bool(table.headers and used)
    fault += f", and none in {skipped}" * bool(skipped)
    fault += f", but a row is one sample, and {port} takes {size} value(s)"
    if len(used) < size:
        raise UsageError(fault)
    advice: list[str | Option] = ["; choose with ", Option("columns")]
    if table.separator == "," and len(used) == 2 and not table.headers:
        advice += [", or give ", Option("decimal", "comma")]
    raise UsageError(Message(fault, *advice))


def _is_row_index(table: Table) -> bool:
    """Return whether the first column is the unnamed one in which pandas and R number the rows."""
    is_unnamed = bool(table.headers) and not table.name(0)
    return is_unnamed and all(row.cells[0].isdigit() for row in table.rows)
