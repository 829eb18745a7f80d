"""Turns a table into an input's samples, or names the cell that is in the way."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tosa_tools.data.coercion import Expected
from tosa_tools.data.contents import Stored
from tosa_tools.data.dataset import Dataset
from tosa_tools.data.tables.columns import comparable, named_columns, numeric_columns
from tosa_tools.data.tables.layout import Table, read_table
from tosa_tools.data.tables.numbers import DECIMAL_MARKS, as_literal, is_number, is_number_with
from tosa_tools.errors import UsageError, abridged
from tosa_tools.messages import Message, Option
from tosa_tools.spec.types import Array, is_float

_LARGEST_EXACT_FLOAT = 1 << 53


class _Cell(NamedTuple):
    line: int
    label: str
    text: str

    def __str__(self) -> str:
        return f"'{self.text[:40]}' in line {self.line}, column {self.label}"


def open_table(path: Path, port: Expected, dataset: Dataset, recorded: Dataset) -> Stored:
    table = read_table(path, dataset, has_booleans=port.dtype.kind == "b")
    if dataset.columns is None and table.headers:
        dataset = replace(dataset, columns=recorded.columns)
    if dataset.columns is None:
        columns, warnings = numeric_columns(table, port)
    else:
        columns, warnings = named_columns(table, dataset.columns, port), []
    decimal = _decimal_mark(table, columns, dataset)
    literals = ((as_literal(decimal, row.cells[i]) for i in columns) for row in table.rows)
    values = np.array([list(map(float, row)) for row in literals])
    if _ends_in_sums(values):
        line = table.rows[-1].line
        warnings.append(
            f"{path}: line {line} is the sum of the others; if it is a total, remove it"
        )
    is_whole = bool((np.isfinite(values) & (values == np.rint(values))).all())
    takes_floats = any(is_float(form.dtype) for form in (port, *port.forms))
    # Where either is accepted, a device's outputs are stored values, and a user's inputs are real.
    if is_whole and (port.role == "output" or not takes_floats):
        values = _as_integers(values, table, columns, decimal)
    shape = port.shape if len(values) == 1 else (len(values), *port.shape)
    order = " in the file's order" * (dataset.columns is None)
    steps = f"columns {abridged(map(table.label, columns))}{order}, decimal {decimal}"
    names = [comparable(table.name(column)) for column in columns]
    is_by_position = dataset.columns is None and any(names)
    return replace(
        Stored.of(values.reshape(shape)),
        preprocessing=steps,
        warnings=(*table.warnings, *warnings),
        convention=f"has the columns {', '.join(names)}" if is_by_position else "",
        settings={"columns": names} if all(name[:1].isalpha() for name in names) else {},
    )


def _ends_in_sums(values: Array) -> bool:
    """Return whether the last row is each column's sum, in a table too large for coincidence."""
    if len(values) < 3 or np.count_nonzero(values[:-1]) < 6 or not np.isfinite(values).all():
        return False
    with np.errstate(over="ignore"):
        return bool(values[-1].any()) and np.allclose(values[:-1].sum(axis=0), values[-1], atol=0)


def _as_integers(values: Array, table: Table, columns: list[int], decimal: str) -> Array:
    largest = abs(values).max(initial=0)
    if largest < _LARGEST_EXACT_FLOAT:
        return values.astype(np.int64)
    try:
        rows = [
            [int(Decimal(as_literal(decimal, x.cells[i]))) for i in columns] for x in table.rows
        ]
        return np.array(rows, np.int64 if values.min() < 0 else np.uint64)
    except OverflowError:
        return values  # No integer type holds it, which coercion reports.


def _first_cell_not(table: Table, columns: list[int], test: Callable[[str], bool]) -> _Cell | None:
    for line, cells in table.rows:
        for column in columns:
            if not test(cells[column]):
                return _Cell(line, table.label(column), cells[column])
    return None


def _decimal_mark(table: Table, columns: list[int], dataset: Dataset) -> str:
    """Return the one mark under which every cell is a number with only one possible value."""
    marks = [dataset.decimal] if dataset.decimal else list(DECIMAL_MARKS)
    misfits = {x: _first_cell_not(table, columns, partial(is_number_with, x)) for x in marks}
    fitting = [mark for mark in marks if misfits[mark] is None]
    if not fitting:
        raise _no_number(table, columns, misfits)
    if len(fitting) == 1:
        return fitting[0]
    # Semicolons and tabs are what spreadsheets use where a point separates thousands.
    doubtful = ",." if table.separator in (";", "\t") else ","
    if cell := _first_cell_not(table, columns, set(doubtful).isdisjoint):
        doubt = (
            f"{table.path}: {cell} is ambiguous, as its mark could separate decimals or thousands"
        )
        choice = Option("decimal", "point"), " or ", Option("decimal", "comma")
        raise UsageError(Message(doubt, "; give ", *choice))
    return "point"


def _no_number(table: Table, columns: list[int], misfits: dict[str, _Cell | None]) -> UsageError:
    cell = _first_cell_not(table, columns, is_number)
    if cell is None:
        faults = (f"{cell} is no number with a decimal {mark}" for mark, cell in misfits.items())
        return UsageError(f"{table.path}: {', and '.join(faults)}")
    if not cell.text:
        return UsageError(
            f"{table.path}: the cell in line {cell.line}, column {cell.label} is empty"
        )
    fault = f"{table.path}: {cell} is not a number"
    if cell.line == table.rows[0].line and not table.headers:
        return UsageError(
            Message(fault, "; if that line is a header, give ", Option("header", True))
        )
    return UsageError(fault)
