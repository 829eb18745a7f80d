"""Turns a table into an input's samples, or names the cell that is in the way."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from tosa_tools.data.coercion import Expected
from tosa_tools.data.contents import LazyArray
from tosa_tools.data.dataset import Dataset
from tosa_tools.data.tables.ambiguous_rows import check_first_row, check_last_row
from tosa_tools.data.tables.columns import (
    check_skipped,
    comparable,
    given_columns,
    label_column,
    numeric_columns,
)
from tosa_tools.data.tables.layout import Table, read_table
from tosa_tools.data.tables.numbers import NUMBER, as_float, is_number
from tosa_tools.data.windows import Window, cut, window_of
from tosa_tools.spec.types import is_float
from tosa_tools.support.errors import UsageError, wrong_option
from tosa_tools.support.messages import Message, Option


def open_table(path: Path, port: Expected, dataset: Dataset, recorded: Dataset) -> LazyArray:
    table = read_table(path, dataset)
    given = given_columns(table, dataset, recorded)
    columns, skipped = (given, []) if given else numeric_columns(table, port)
    if (label := label_column(table, dataset)) in given:
        raise wrong_option("label_column", f"{table.labels(label)} is among the input's columns")
    columns, skipped = ([x for x in each if x != label] for each in (columns, skipped))
    window = _window(table, columns, skipped, port)
    check_skipped(table, columns, skipped)
    decimal = _decimal_mark(table, columns, dataset)
    values = np.array([[as_float(decimal, row[i]) for i in columns] for row in table.rows.values()])
    if dataset.header is None and not table.headers:
        check_first_row(table, columns, values)
    check_last_row(table, values)
    # Where either is accepted, a device's outputs are stored values, and a user's inputs are real.
    is_real = port.role == "input" and any(is_float(form.dtype) for form in (port, *port.forms))
    if not is_real and np.isfinite(values).all() and (values == np.rint(values)).all():
        if abs(values).max() < 2**53:
            values = values.astype(np.int64)
        elif not is_float(port.dtype):
            raise UsageError(f"{path} holds numbers too large to read exactly; give {port} arrays")

    hop = 1 if window.length == 1 else dataset.hop or recorded.hop or window.length
    frames = cut(path, lambda: [values], len(values), window, hop, port.shape, values.dtype)
    order = "" if given else " in the file's order"
    steps = f"columns {table.labels(*columns)}{order}, decimal {decimal}"
    warnings = [*table.warnings, *frames.warnings]
    if skipped:
        warnings.append(f"{path}: skipped column(s) {table.labels(*skipped)}, which hold no data")
    names = [comparable(table.name(column)) for column in columns]
    facts = {"width": f"has {len(columns)} column(s) of numbers"}
    if any(names) and not given:
        facts["names"] = f"has the columns {', '.join(names)}"
    settings = dict(frames.settings)
    if len({name for name in names if name and not is_number(name)}) == len(names):
        settings["columns"] = [table.name(column) for column in columns]
    elif given:
        settings["columns"] = [column + 1 for column in columns]
    if window.length > 1:
        steps += f", {frames.preprocessing}"
    if label is not None:  # A window has the label of its last row.
        ends = [*table.rows.values()][window.length - 1 :: hop]
        frames = replace(frames, labels=[np.array(_plain(row[label], decimal)) for row in ends])
    return replace(
        frames, preprocessing=steps, warnings=warnings, must_agree=facts, settings=settings
    )


def _plain(label: str, decimal: str) -> float | str:
    return as_float(decimal, label) if NUMBER[decimal].fullmatch(label) else label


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
        fault += f" ({table.labels(*columns)})"
    if skipped:
        fault += f", and none in {table.labels(*skipped)}"
    fault += f", but {port} takes {size} value(s)"
    if len(axes := [axis for axis in port.shape if axis != 1]) == 2:
        if len(columns) in axes:
            raise UsageError(f"{fault}, and either of its axes could be time; give it arrays")
        fault += f", or time steps of {min(axes)}"
    advice = Message("; choose with ", Option("columns"))
    if table.separator == "," and len(columns) == 2 and not table.headers:
        advice = Message(advice, ", or give ", Option("decimal", "comma"))
    raise UsageError(Message(fault, advice))


def _decimal_mark(table: Table, columns: list[int], dataset: Dataset) -> str:
    """Return the one mark under which every cell is a number with only one possible value."""

    def first_cell_not(test: Callable[[str], object]) -> str:
        for line, cells in table.rows.items():
            for column in (column for column in columns if not test(cells[column])):
                shown = f"'{cells[column][:40]}'" if cells[column] else "the empty cell"
                return f"{shown} in line {line}, column {table.labels(column)}"
        return ""

    marks = [dataset.decimal] if dataset.decimal else list(NUMBER)
    misfits = {mark: first_cell_not(NUMBER[mark].fullmatch) for mark in marks}
    fitting = [mark for mark in marks if not misfits[mark]]
    if not fitting and (cell := first_cell_not(is_number)):
        fault = Message(f"{table.path}: {cell} is not a number")
        if not table.headers and not all(is_number(table.first_row[i]) for i in columns):
            fault = Message(fault, "; if that line is a header, give ", Option("header", True))
        raise UsageError(fault)
    if not fitting:
        faults = (f"{cell} is no number with a decimal {mark}" for mark, cell in misfits.items())
        raise UsageError(f"{table.path}: {', and '.join(faults)}")
    # Semicolons and tabs are what spreadsheets use where a point separates thousands. The row
    # '1,2 345' could be 1 and 2345, or 1.2 and 345.
    doubtful = set({";": ",.", "\t": ",.", ",": ", "}.get(table.separator, ","))
    if fitting[1:] and (cell := first_cell_not(doubtful.isdisjoint)):
        doubt = f"{cell} is ambiguous, as its mark could separate decimals or thousands; give "
        choice = Option("decimal", "point"), " or ", Option("decimal", "comma")
        raise UsageError(Message(f"{table.path}: ", doubt, *choice))
    return fitting[0]
