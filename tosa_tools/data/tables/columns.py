"""Chooses the columns of a table that make up an input."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from math import prod

from tosa_tools.data.coercion import Expected
from tosa_tools.data.dataset import Dataset
from tosa_tools.data.tables.layout import Table
from tosa_tools.data.tables.numbers import is_number, is_whole
from tosa_tools.support.errors import UsageError, abridged, nearest_hint, wrong_option
from tosa_tools.support.messages import Message, Option

_DATE_OR_TIME = re.compile(r"\d:\d\d|\d[-/. ]\w+[-/. ]\d")


def comparable(name: str) -> str:
    """Drop what differs between two exports of one name: case, spacing and a comment's mark."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold()).lstrip("#")


def given_columns(table: Table, dataset: Dataset, recorded: Dataset) -> list[int]:
    """Return the columns that the user gave, or else those that calibration used, if any."""
    if dataset.columns is not None:
        return _named(table, dataset.columns)
    kept = recorded.columns or []
    if not table.headers and any(isinstance(item, str) for item in kept):
        return []  # Names say nothing of a file without a header.
    try:
        return _named(table, kept)
    except UsageError:
        fault = f"{table.path} lacks the calibration data's columns {abridged(kept)}"
        raise UsageError(Message(fault, "; choose others with ", Option("columns"))) from None


def label_column(table: Table, dataset: Dataset) -> int | None:
    if dataset.label_column is None:
        return None
    column, *others = _named(table, [dataset.label_column], "label_column")
    if others:
        raise wrong_option("label_column", "give one column")
    if empty := [line for line, cells in table.rows.items() if not cells[column]]:
        raise UsageError(f"{table.path}: line {empty[0]} has no label in {table.labels(column)}")
    return column


def _named(table: Table, wanted: Sequence[str | int], keyword: str = "columns") -> list[int]:
    """Return the columns that were given by name, by number from 1, or as a range like 2-5."""
    positions, width = defaultdict(set), len(table.first_row)
    for header in table.headers:
        for column, name in enumerate(header):
            positions[comparable(name)].add(column)
    columns: list[int] = []
    for item in map(str, wanted):
        numbers = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", item)
        if numbers and 1 <= int(numbers[1]) <= int(numbers[2] or numbers[1]) <= width:
            columns += range(int(numbers[1]) - 1, int(numbers[2] or numbers[1]))
        elif len(found := positions[comparable(item)]) == 1:
            columns += found
        elif found:
            raise wrong_option(keyword, f"{table.path} has '{item}' twice; give its number")
        else:
            hint = f"give numbers from 1 to {width}"
            if table.headers and not numbers:
                hint = nearest_hint(item, table.headers[0])
            raise wrong_option(keyword, f"{table.path} has no column '{item}'; {hint}")
    return columns


def numeric_columns(table: Table, port: Expected) -> tuple[list[int], list[int]]:
    """Return the columns that hold numbers, and those that hold something else."""
    columns = list(zip(*table.rows.values(), strict=True))
    own = [i for i in range(len(columns)) if comparable(table.name(i)) == comparable(port.name)]
    if prod(port.shape) == len(own) == 1:
        return own, []
    used = [i for i, cells in enumerate(columns) if any(map(is_number, cells))]
    # pandas and R number the rows in a first column that has no name.
    if table.headers and not table.name(0) and all(map(str.isdigit, columns[0])):
        used = used[1:]
    others = sorted({*range(len(columns))} - {*used})
    return used, [i for i in others if table.name(i) or any(columns[i])]


def check_skipped(table: Table, used: list[int], skipped: list[int]) -> None:
    """Refuse if a skipped column could be a feature, so that a label would be read in its place."""
    ends_in_label = all(is_whole(cells[used[-1]]) for cells in table.rows.values())
    for column in skipped:
        cell = table.first_row[column]
        is_among_features = column < used[-1] and (column > used[0] or ends_in_label)
        is_index = is_whole(cell) or _DATE_OR_TIME.search(cell)
        has_unit = ends_in_label and is_number(cell.partition(" ")[0])
        is_boolean = cell.lower() in ("yes", "no", "on", "off")
        if (is_boolean or has_unit or is_among_features) and not is_index:
            doubt = (
                f"{table.path}: column {table.labels(column)} holds no numbers, so it is unclear "
                f"whether the input is {table.labels(*used)}; choose with "
            )
            raise UsageError(Message(doubt, Option("columns")))
