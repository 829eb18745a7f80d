"""Prints results to stdout, and all else to stderr."""

import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

from tosa_tools.options import with_flags
from tosa_tools.support.errors import printable

if TYPE_CHECKING:
    from rich.console import Console


def is_styled(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def console(stream: TextIO) -> "Console":
    """Return a rich console that does not interpret markup in the text that it prints."""
    from rich.console import Console

    return Console(file=stream, markup=False, emoji=False, highlight=False)


def write(stream: TextIO, line: str, style: str | None) -> None:
    encoding = stream.encoding or "utf-8"
    line = line.encode(encoding, "backslashreplace").decode(encoding)
    if style and is_styled(stream):
        console(stream).print(line, style=style, soft_wrap=True)
    else:
        print(line, file=stream)


def say(line: object = "", style: str | None = None) -> None:
    """Print one line of the result to stdout. Markup and control characters are shown as text."""
    write(sys.stdout, printable(with_flags(line)), style)


def warn(message: object) -> None:
    write(sys.stderr, f"warning: {printable(with_flags(message))}", "yellow")


def note(message: object) -> None:
    write(sys.stderr, f"note: {printable(message)}", "dim")


def show_notes(preprocessing: Iterable[str], warnings: Iterable[str]) -> None:
    for line in preprocessing:
        note(line)
    for warning in warnings:
        warn(warning)


def complain(message: object) -> None:
    """Print an error to stderr without ending the command."""
    write(sys.stderr, f"error: {printable(message)}", "red")


def relay(output: str) -> None:
    """Print another program's output to stderr."""
    write(sys.stderr, printable(output, lines=True), None)


def say_table(rows: Iterable[Sequence[object]], styles: Sequence[str | None] = ()) -> None:
    """Print rows as indented, aligned columns that are never wrapped or truncated.

    `styles` holds one style for each row.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for index, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        say(f"  {line}".rstrip(), styles[index] if styles else None)


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback of (done, total) that draws a progress bar if stderr is a terminal."""
    if not is_styled(sys.stderr):
        yield lambda done, total: None
        return
    from rich.progress import Progress

    with Progress(console=console(sys.stderr), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(_strict(result), indent=2, allow_nan=False))


def _strict(value: Any) -> Any:
    """Convert a value to strict JSON types, and spell the options in messages as flags.

    JSON has no NaN or infinity, so they become the strings "nan", "inf" and "-inf".
    """
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, str):
        return with_flags(value)
    if hasattr(value, "tolist"):
        return _strict(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
