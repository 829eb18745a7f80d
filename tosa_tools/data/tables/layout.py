"""Splits a table's text into cells, and tells its header from its data."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from charset_normalizer import from_bytes

from tosa_tools.data.dataset import Dataset
from tosa_tools.data.tables.numbers import is_number, is_whole
from tosa_tools.support.errors import UnreadableFileError, UsageError, abridged
from tosa_tools.support.files import read_file

# Numbers are too little text to tell code pages apart, and they read the same in all of them.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "latin_1"]
_COMMENT = re.compile(r"#+[ \t]+")  # As np.savetxt writes it. '#N/A' is a cell.
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.I)
_CELLS_LOOKED_AT = 1 << 16


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """Count the cells up to the last that is not empty."""
        return next((end for end in range(len(self.cells), 0, -1) if self.cells[end - 1]), 0)


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    headers: list[list[str]]  # The rows above the data that could name it, the likeliest first.
    rows: list[Row]  # All of one length, which the headers have too.
    warnings: list[str]

    def name(self, column: int) -> str:
        return self.headers[0][column] if self.headers else ""

    def label(self, column: int) -> str:
        """Return what a message calls a column: its name in quotes, or else its number."""
        return f"'{self.name(column)}'" if self.name(column) else str(column + 1)


def read_table(path: Path, dataset: Dataset) -> Table:
    text = from_bytes(bytes(read_file(path)), cp_isolation=_ENCODINGS, threshold=inf).best()
    lines = io.StringIO(str(text or ""), newline=None).readlines()
    comments = list(_comments(lines))
    lines = ["\n" if _COMMENT.match(line) else line for line in lines]
    separator = _separator("".join(lines), dataset)
    rows = list(_split(lines, separator, path))
    start = 0 if dataset.header is False else _start_of_data(rows)
    has_header = dataset.header is not False and (dataset.header or _is_from_pandas(rows[start:]))
    if has_header and rows and not _headers([*comments, *rows[:start]], rows[-1], separator):
        start += 1
    above, rows = rows[:start], rows[start:]
    if not rows:
        raise UsageError(f"{path} has no row of numbers; save it as CSV in UTF-8, with values only")
    warnings = []
    totals = (any(map(_TOTAL.fullmatch, row.cells)) for row in reversed(rows))
    if len(rows) > 1 and next(totals) and not any(totals):
        warnings.append(f"{path}: skipped line {rows.pop().line}, which sums up the others")
    width = mode(row.width for row in rows)
    usual = next(row for row in rows if row.width == width)
    headers = _headers([*above, *(x for x in comments if x.line < rows[0].line)], usual, separator)
    length = len(usual.cells)
    for row in rows:
        if len(row.cells) < width or row.width > length:
            raise UsageError(
                f"{path}, line {row.line}: the row has {row.width} cell(s), where others "
                f"have {width}; it starts with '{row.cells[0][:40]}'"
            )
    if skipped := [row.line for row in above if row not in headers[:1]]:
        warnings.append(f"{path}: skipped line(s) {abridged(skipped)}, above the numbers")
    for row in (*headers, *rows):
        row.cells[:] = (row.cells + [""] * length)[:length]
    return Table(path, separator, [row.cells for row in headers], rows, warnings)


def _comments(lines: list[str]) -> Iterator[Row]:
    """A comment is never data. It may name the columns, with another separator than theirs."""
    for index, line in enumerate(lines):
        if mark := _COMMENT.match(line):
            words = line[mark.end() :]
            names = re.split("[,;|\t]", words) if re.search("[,;|\t]", words) else words.split()
            yield Row(index + 1, [name.strip() for name in names])


def _separator(text: str, dataset: Dataset) -> str:
    """Ask the csv module about the commonest kind of row, since a title would mislead it."""
    sniffer = csv.Sniffer()
    # The comma comes late, because it may be a decimal mark.
    separators = "\t;| " if dataset.decimal == "comma" and '"' not in text else "\t;|, "
    sniffer.preferred = list(separators)
    lines = [x.strip() for x in re.sub('"[^"]*"', "0", text).split("\n") if re.search(r"\d", x)]
    lower_half = lines[len(lines) // 2 :][:100] or [""]
    typical = mode(re.sub(r"[^\t;|, ]+", "0", line) for line in lower_half)
    try:
        return sniffer.sniff(typical, separators).delimiter
    except csv.Error:  # There is one column, so any character that is absent will do.
        return "\x1f"


def _split(lines: list[str], separator: str, path: Path) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 0
    try:
        for cells in reader:
            line = reader.line_num
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line, cells)
    except csv.Error as error:
        cause = f"a quote is out of place or never closed, or it is no table ({error})"
        raise UnreadableFileError(f"{path}, after line {line}: {cause}") from None


def _start_of_data(rows: list[Row]) -> int:
    """Count the rows of titles, names and units. The last of them has no number."""
    looked_at = rows[: max(100, _CELLS_LOOKED_AT // len(rows[-1].cells))] if rows else []
    counts = [sum(map(is_number, row.cells)) for row in looked_at]
    usual, start = mode([count for count in reversed(counts) if count] or [0]), 0
    for index, count in enumerate(counts):
        if not count:
            start = index + 1
        elif count >= usual or is_number(rows[index].cells[0]):
            break
    return start


def _is_from_pandas(rows: list[Row]) -> bool:
    """Return whether the first row is 0, 1, 2, ..., above an index or above floats."""
    first = " ".join(rows[0].cells).split() if rows[1:] else []
    if len(first) < 2 or first != [str(column) for column in range(len(first))]:
        return False
    return not rows[0].cells[0] or not any(is_whole(x) for row in rows[1:] for x in row.cells)


def _headers(above: list[Row], data: Row, separator: str) -> list[Row]:
    """Return the rows that line up with a row of data, with the fullest first."""
    # A name too many would shift the others. Between spaces, no empty cell can stand below it.
    most = data.width if separator == " " else len(data.cells)
    fitting = [row for row in above if data.width <= row.width <= most]
    return sorted(fitting, key=lambda row: -sum(map(bool, row.cells)))
