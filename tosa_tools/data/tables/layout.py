"""Splits a table's text into cells, and tells its header from its data."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from math import inf
from pathlib import Path
from statistics import mode

from charset_normalizer import from_bytes

from tosa_tools.data.dataset import Dataset
from tosa_tools.data.tables.numbers import is_number
from tosa_tools.support.errors import UnreadableFileError, UsageError, abridged
from tosa_tools.support.files import read_file
from tosa_tools.support.messages import Message, Option

Rows = dict[int, list[str]]  # The cells of each row, by its line.

# Numbers are too little text to tell code pages apart, and they read the same in all of them.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "latin_1"]
_COMMENT = re.compile(r"^#+[ \t]+(.*)", re.M)  # As np.savetxt writes it. '#N/A' is a cell.
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.I)
_ROWS_LOOKED_AT = 1000


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    headers: list[list[str]]  # The rows above the data that could name it, the likeliest first.
    rows: Rows  # All of one length, which the headers have too.
    warnings: list[str]

    @property
    def first_row(self) -> list[str]:
        return next(iter(self.rows.values()))

    def name(self, column: int) -> str:
        return self.headers[0][column] if self.headers else ""

    def labels(self, *columns: int) -> str:
        """Return what a message calls these columns: by name in quotes, or else by number."""
        return abridged(f"'{self.name(i)}'" if self.name(i) else i + 1 for i in columns)


def read_table(path: Path, dataset: Dataset) -> Table:
    decoded = from_bytes(bytes(read_file(path)), cp_isolation=_ENCODINGS, threshold=inf).best()
    whole = io.StringIO(str(decoded or ""), newline=None).read()
    text = _COMMENT.sub("", whole)
    separator = _separator(text, dataset)
    every = dict(_split(text, separator, path))
    start = min(every, default=0) if dataset.header is False else _start_of_data(every)
    above = {line: cells for line, cells in (every | _comments(whole)).items() if line < start}
    rows = {line: cells for line, cells in every.items() if line >= start}
    if dataset.header and rows and not _headers(above, rows[max(rows)], separator):
        above[min(rows)] = rows.pop(min(rows))
    if not rows:
        advice = "save it as CSV in UTF-8, with quotes around text that holds a separator"
        raise UsageError(f"{path} has no row of numbers; {advice}")
    warnings = []
    totals = (any(map(_TOTAL.fullmatch, cells)) for cells in reversed(rows.values()))
    if len(rows) > 1 and next(totals) and not any(totals):
        warnings.append(f"{path}: skipped line {rows.popitem()[0]}, which sums up the others")
    width = mode(map(_width, rows.values()))
    usual = next(cells for cells in rows.values() if _width(cells) == width)
    for line, cells in rows.items():
        if len(cells) < width or _width(cells) > len(usual):
            fault = f"{path}, line {line}: the row has {_width(cells)} cell(s), where others "
            fault += f"have {width}; it starts with '{cells[0][:40]}'"
            hint = ". If commas are decimal marks, give ", Option("decimal", "comma")
            raise UsageError(Message(fault, *hint) if separator == "," else fault)
    headers = _headers(above, usual, separator)
    if skipped := [line for line in above if line in every and above[line] not in headers[:1]]:
        warnings.append(f"{path}: skipped line(s) {abridged(skipped)}, above the numbers")
    for cells in (*headers, *rows.values()):
        cells[:] = (cells + [""] * len(usual))[: len(usual)]
    return Table(path, separator, headers, rows, warnings)


def _separator(text: str, dataset: Dataset) -> str:
    """Ask the csv module about one row of the lower half, as titles and quoted text mislead it."""
    rows = [line for line in re.sub('"[^"]*"|\'', "0", text).split("\n") if re.search(r"\d", line)]
    # The comma comes late, because it may be a decimal mark.
    separators = "\t;| " if dataset.decimal == "comma" and '"' not in text else "\t;|, "
    sniffer = csv.Sniffer()
    sniffer.preferred = list(separators)
    try:
        return sniffer.sniff(rows[len(rows) * 3 // 5].strip() if rows else "", separators).delimiter
    except csv.Error:  # There is one column, so any character that is absent will do.
        return "\x1f"


def _split(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not empty."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 0
    try:
        for cells in reader:
            line = reader.line_num
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
    except csv.Error as error:
        cause = f"a quote is out of place or never closed, or it is no table ({error})"
        raise UnreadableFileError(f"{path}, after line {line}: {cause}") from None


def _comments(text: str) -> Rows:
    """A comment is never data. It may name the columns, with another separator than theirs."""
    found = {i: x[1] for i, line in enumerate(text.split("\n"), 1) if (x := _COMMENT.match(line))}
    cells = {line: re.split("[,;|\t]", words) for line, words in found.items()}
    return {line: [*map(str.strip, x)] if x[1:] else x[0].split() for line, x in cells.items()}


def _start_of_data(rows: Rows) -> int:
    """Return the first line below the titles, names and units. The last of those has no number."""
    counts = {line: sum(map(is_number, rows[line])) for line in islice(rows, _ROWS_LOOKED_AT)}
    usual, end_of_titles = mode([*filter(None, reversed(counts.values()))] or [0]), 0
    for (line, count), cells in zip(counts.items(), rows.values(), strict=False):
        if not count:
            end_of_titles = line
        elif not end_of_titles and count > 1 and cells == ["", *map(str, range(count))]:
            end_of_titles = line  # Beside its row index, pandas numbers columns without names.
        elif count >= usual or is_number(cells[0]):
            break
    return next((line for line in rows if line > end_of_titles), end_of_titles + 1)


def _width(cells: list[str]) -> int:
    """Count the cells up to the last that is not empty."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1]), 0)


def _headers(above: Rows, data: list[str], separator: str) -> list[list[str]]:
    """Return the rows that line up with a row of data, with the fullest first."""
    # A name too many would shift the others. Between spaces, no empty cell can stand below it.
    most = _width(data) if separator == " " else len(data)
    fitting = [cells for cells in above.values() if _width(data) <= _width(cells) <= most]
    return sorted(fitting, key=lambda cells: -sum(map(bool, cells)))
