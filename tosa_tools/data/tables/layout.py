"""Splits a table's text into cells, and tells its header from its data."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tosa_tools.data.dataset import Dataset
from tosa_tools.data.tables.numbers import is_number
from tosa_tools.errors import UnreadableFileError, UsageError
from tosa_tools.files import read_file
from tosa_tools.messages import Message, Option

_SEPARATORS = "\t;,| "
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.I)
_ROWS_LOOKED_AT = 100
_CHARACTERS_LOOKED_AT = 1 << 16


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str | None  # None if there is one column.
    headers: list[Row]  # The rows above the data that could name its columns, the likeliest first.
    rows: list[Row]  # All of one width.
    warnings: list[str]

    def name(self, column: int) -> str:
        return self.headers[0].cells[column] if self.headers else ""

    def label(self, column: int) -> str:
        """Return what a message calls a column: its name in quotes, or else its number."""
        return f"'{self.name(column)}'" if self.name(column) else str(column + 1)


def read_table(path: Path, dataset: Dataset, has_booleans: bool) -> Table:
    data = bytes(read_file(path))
    # Only numbers are used, so a header in a legacy code page does no harm.
    text = data.decode(json.detect_encoding(data), "replace")
    declared = re.match(r'"?sep=([^"\r\n])"?\1*(?=[\r\n])', text, re.I)  # A line that Excel obeys.
    text = text[declared.end() :] if declared else text
    separator = declared[1] if declared else _separator(text, dataset)
    rows = list(_split(text, separator, path))
    if has_booleans:
        digits = {"true": "1", "false": "0"}
        rows = [Row(line, [digits.get(x.lower(), x) for x in cells]) for line, cells in rows]
    warnings: list[str] = []
    start = _start_of_data(rows, dataset.header, path, warnings)
    above, rows = rows[:start], rows[start:]
    if not rows:
        raise UsageError(f"{path} has no row of numbers{'' if above else ': it is empty'}")
    if _ends_in_summary(rows):
        warnings.append(f"{path}: skipped line {rows.pop().line}, which sums up the others")
    filled = _usual(map(_filled_width, rows[:_ROWS_LOOKED_AT]))
    headers = [row for row in above if len(row.cells) >= filled]
    headers.sort(key=lambda row: -sum(map(bool, row.cells)))
    width = max([_usual(len(row.cells) for row in rows), *map(_filled_width, headers[:1])])
    for row in rows:
        if len(row.cells) < filled or _filled_width(row) > width:
            raise UsageError(
                f"{path}, line {row.line}: the row has {_filled_width(row)} cell(s), where others "
                f"have {filled}; it starts with '{row.cells[0][:40]}'"
            )
    if skipped := [str(row.line) for row in above if row not in headers[:1]]:
        warnings.append(f"{path}: skipped line(s) {', '.join(skipped[:10])}, above the numbers")
    for row in (*headers, *rows):
        row.cells[width:] = []
        row.cells.extend([""] * (width - len(row.cells)))
    return Table(path, separator, headers, rows, warnings)


def _cells(text: str, separator: str | None, strict: bool) -> "Iterator[Row]":
    lines = io.StringIO(text, newline="")
    # The csv module needs a separator, and this control character is made to be one.
    reader = csv.reader(lines, delimiter=separator or "\x1f", skipinitialspace=True, strict=strict)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield Row(reader.line_num, cells)


def _split(text: str, separator: str | None, path: Path) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    line = 0
    try:
        for row in _cells(text, separator, strict=True):
            line = row.line
            yield row
    except csv.Error as error:
        cause = f"a quote is out of place or never closed, or it is no table ({error})"
        raise UnreadableFileError(f"{path}, after line {line}: {cause}") from None


def _separator(text: str, dataset: Dataset) -> str | None:
    """Choose the separator under which the most text is numbers.

    csv.Sniffer goes by how regular a character is, which a decimal comma is too.
    """

    def score(separator: str) -> int:
        rows = islice(_cells(text[:_CHARACTERS_LOOKED_AT], separator, False), _ROWS_LOOKED_AT)
        return sum(len(x) for _, cells in rows if cells[1:] for x in cells if is_number(x))

    has_free_commas = dataset.decimal == "comma" and '"' not in text
    scores = {x: score(x) for x in _SEPARATORS if not (x == "," and has_free_commas)}
    best = max(scores, key=scores.__getitem__)
    if best == " ":  # Text has spaces too, so they separate cells only if nothing else does.
        others = [x for x in scores if x != " " and scores[x]]
        return max(others, key=scores.__getitem__, default=" " if _has_spaced_end(text) else None)
    return best if scores[best] else None


def _has_spaced_end(text: str) -> bool:
    """Return whether the last line is several numbers with spaces between them."""
    words = text.rstrip()[-_CHARACTERS_LOOKED_AT:].splitlines()[-1].split()
    return len(words) > 1 and all(map(is_number, words[1:]))


def _ends_in_summary(rows: list[Row]) -> bool:
    """Return whether the last row, and no other, is labelled as a total or an average."""
    labelled = (any(map(_SUMMARY.fullmatch, row.cells)) for row in reversed(rows))
    return len(rows) > 1 and next(labelled) and not any(labelled)


def _usual(counts: Iterable[int]) -> int:
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count), default=0)


def _filled_width(row: Row) -> int:
    return next(end for end in range(len(row.cells), 0, -1) if row.cells[end - 1])


def _start_of_data(rows: list[Row], header: bool | None, path: Path, warnings: list[str]) -> int:
    """Count the rows of titles, names and units. The last of them has no number."""
    if header is False:
        return 0
    looked_at = rows[: max(2, _CHARACTERS_LOOKED_AT // max([1, *(len(x.cells) for x in rows[:9])]))]
    counts = [sum(map(is_number, row.cells)) for row in looked_at]
    usual, start = _usual(filter(None, counts)), 0
    for index, (row, count) in enumerate(zip(looked_at, counts, strict=True)):
        if not count:
            start = index + 1
        elif count >= usual or is_number(row.cells[0]):
            break
    if start or not rows:
        return start
    return 1 if header or _numbers_the_columns(looked_at, path, warnings) else 0


def _numbers_the_columns(rows: list[Row], path: Path, warnings: list[str]) -> bool:
    """Return whether the first row is the header 0, 1, 2, ... that pandas gives unnamed columns."""
    first = rows[0].cells[: _filled_width(rows[0])]
    has_index = not first[0]
    names = first[has_index:]
    if len(rows) < 2 or names != [str(column) for column in range(len(names))]:
        return False
    below = [cell for row in rows[1:] for cell in row.cells if cell]
    all_differ = not any(cell.lstrip("-").isdigit() for cell in below)
    if has_index or (all_differ and len(names) > 1):
        warnings.append(
            f"{path}: line {rows[0].line} numbers the columns, and is taken as a header"
        )
        return True
    doubt = f"{path}: line {rows[0].line} could be a sample, or a header that numbers the columns"
    choice = "; give ", Option("header", True), " or ", Option("header", False)
    if len(names) > 1:
        raise UsageError(Message(doubt, *choice))
    if all_differ:
        warnings.append(Message(doubt, ", and is taken as a sample", *choice))
    return False
