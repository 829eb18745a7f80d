"""Turns a table into an input's samples, or names the cell that is in the way."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from math import prod
from pathlib import Path

import numpy as np

from tosa_tools.data.coercion import Expected
from tosa_tools.data.contents import Stored
from tosa_tools.data.dataset import Dataset
from tosa_tools.data.tables.columns import check_skipped, comparable, named_columns, numeric_columns
from tosa_tools.data.tables.layout import Table, read_table
from tosa_tools.data.tables.numbers import NUMBER, as_literal, is_number
from tosa_tools.data.tables.stray_rows import check_first_row, check_last_row
from tosa_tools.data.windows import Window, cut, window_of
from tosa_tools.spec.types import Array, is_float
from tosa_tools.support.errors import UsageError, abridged
from tosa_tools.support.messages import Message, Option


def open_table(path: Path, port: Expected, dataset: Dataset, recorded: Dataset) -> Stored:
    table = read_table(path, dataset)
    wanted = _recorded_columns(table, recorded) if dataset.columns is None else dataset.columns
    if wanted is None:
        columns, skipped = numeric_columns(table, port)
    else:
        columns, skipped = named_columns(table, wanted), []
    window = _window(table, columns, skipped, port)
    check_skipped(table, columns, skipped)
    decimal = _decimal_mark(table, columns, dataset)
    literals = [[as_literal(decimal, row.cells[i]) for i in columns] for row in table.rows]
    values = np.array([list(map(float, row)) for row in literals])
    if dataset.header is None and not table.headers:
        check_first_row(table, columns, values)
    check_last_row(table, values)
    # Where either is accepted, a device's outputs are stored values, and a user's inputs are real.
    if port.role == "output" or not any(is_float(form.dtype) for form in (port, *port.forms)):
        values = _as_integers(values, literals)

    hop = 1 if window.length == 1 else dataset.hop or recorded.hop or window.length
    stored = cut(path, lambda: [values], len(values), window, hop, port.shape, values.dtype)
    order = " in the file's order" if wanted is None else ""
    steps = f"columns {abridged(map(table.label, columns))}{order}, decimal {decimal}"
    warnings = [*table.warnings, *stored.warnings]
    if skipped:
        labels = abridged(map(table.label, skipped))
        warnings.append(f"{path}: skipped column(s) {labels}, which hold no data")
    names = [comparable(table.name(column)) for column in columns]
    conventions = {"width": f"has {len(columns)} column(s) of numbers"}
    if wanted is None and any(names):
        conventions["names"] = f"has the columns {', '.join(names)}"
    settings = dict(stored.settings)
    if len({name for name in names if name and not is_number(name)}) == len(names):
        settings["columns"] = [table.name(column) for column in columns]
    elif wanted is not None:
        settings["columns"] = [column + 1 for column in columns]
    return replace(
        stored,
        preprocessing=steps if window.length == 1 else f"{steps}, {stored.preprocessing}",
        warnings=tuple(warnings),
        conventions=conventions,
        settings=settings,
    )


def _recorded_columns(table: Table, recorded: Dataset) -> list[int] | None:
    """Find the columns that calibration used. Names say nothing of a file without a header."""
    has_names = any(isinstance(column, str) for column in recorded.columns or ())
    if recorded.columns is None or (has_names and not table.headers):
        return None
    try:
        return [column + 1 for column in named_columns(table, recorded.columns)]
    except UsageError:
        fault = f"{table.path} lacks the calibration data's columns {abridged(recorded.columns)}"
        raise UsageError(Message(fault, "; choose others with ", Option("columns"))) from None


def _window(table: Table, columns: list[int], skipped: list[int], port: Expected) -> Window:
    """Return how many rows make a sample: one that fills the input, or one for each time step."""
    size = prod(port.shape)
    window = Window(1) if len(columns) == size else window_of(port.shape, len(columns))
    # A wide table without names more likely has a channel in each row, and time across it.
    is_across = window and window.is_channels_first and len(columns) > window.length
    if columns and window and (table.headers or not is_across):
        return window
    fault = f"{table.path} gives {len(columns)} column(s) of numbers"
    if table.headers and columns:
        fault += f" ({abridged(map(table.label, columns))})"
    if skipped:
        fault += f", and none in {abridged(map(table.label, skipped))}"
    fault += f", but {port} takes {size} value(s)"
    axes = [axis for axis in port.shape if axis != 1]
    if len(axes) == 2 and len(columns) in axes:
        raise UsageError(f"{fault}, and either of its axes could be time; give it arrays")
    if len(axes) == 2:
        fault += f", or time steps of {min(axes)}"
    advice: list[str | Option] = ["; choose with ", Option("columns")]
    if table.separator == "," and len(columns) == 2 and not table.headers:
        advice += [", or give ", Option("decimal", "comma")]
    raise UsageError(Message(fault, *advice))


def _as_integers(values: Array, literals: list[list[str]]) -> Array:
    """Return whole numbers exactly, which floats above 2**53 are not. Leave others as they are."""
    if np.isfinite(values).all() and (values == np.rint(values)).all():
        dtype = np.uint64 if values.min() >= 0 and values.max() >= 2**63 else np.int64
        with suppress(OverflowError):  # No integer type holds it, which coercion reports.
            return np.array([[round(Decimal(x)) for x in row] for row in literals], dtype)
    return values


def _first_cell_not(table: Table, columns: list[int], test: Callable[[str], object]) -> str:
    """Describe the first cell that fails a test, if there is one."""
    for line, cells in table.rows:
        for column in columns:
            if not test(cells[column]):
                shown = f"'{cells[column][:40]}'" if cells[column] else "the empty cell"
                return f"{shown} in line {line}, column {table.label(column)}"
    return ""


def _decimal_mark(table: Table, columns: list[int], dataset: Dataset) -> str:
    """Return the one mark under which every cell is a number with only one possible value."""
    marks = [dataset.decimal] if dataset.decimal else list(NUMBER)
    misfits = {mark: _first_cell_not(table, columns, NUMBER[mark].fullmatch) for mark in marks}
    fitting = [mark for mark in marks if not misfits[mark]]
    if not fitting and (cell := _first_cell_not(table, columns, is_number)):
        fault = Message(f"{table.path}: {cell} is not a number")
        if not table.headers and not all(is_number(table.rows[0].cells[i]) for i in columns):
            fault = Message(fault, "; if that line is a header, give ", Option("header", True))
        raise UsageError(fault)
    if not fitting:
        faults = (f"{cell} is no number with a decimal {mark}" for mark, cell in misfits.items())
        raise UsageError(f"{table.path}: {', and '.join(faults)}")
    # Semicolons and tabs are what spreadsheets use where a point separates thousands.
    doubtful = {",", "."} if table.separator in ";\t" else {","}
    if fitting[1:] and (cell := _first_cell_not(table, columns, doubtful.isdisjoint)):
        doubt = (
            f"{table.path}: {cell} is ambiguous, as its mark could separate decimals or thousands"
        )
        choice = Option("decimal", "point"), " or ", Option("decimal", "comma")
        raise UsageError(Message(doubt, "; give ", *choice))
    return fitting[0]
