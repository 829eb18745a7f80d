"""Provides what all commands share: the Typer app, error handling and terminal output.

A command is declared as:

    app = make_app()

    @command(app, examples=["tosa-validate model.tosa"])
    def main(path: Path, as_json: JsonFlag = False, version: VersionFlag = False) -> None: ...
"""

import atexit
import gc
import json
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TextIO, TypeVar

import typer
from typer.core import TyperCommand

from tosa_tools import __version__
from tosa_tools.cli.flags import with_flags
from tosa_tools.cli.signals import interruptible
from tosa_tools.cli.wildcards import expanded
from tosa_tools.diagnostics import summarized
from tosa_tools.errors import ExecutionError, TosaToolsError, UsageError, printable
from tosa_tools.files import remembering_pipes

if TYPE_CHECKING:
    from rich.console import Console

Function = TypeVar("Function", bound=Callable[..., Any])

INTERRUPTED, BROKEN_PIPE = 130, 141  # The statuses that a shell gives SIGINT and SIGPIPE.
# Older typer raises click's class and newer typer a private copy; both derive BadParameter from it.
_ParserError: Any = typer.BadParameter.__mro__[1]


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"onnx-tosa-tools {__version__}")
        raise typer.Exit


JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object, also on failure.")]
ForceFlag = Annotated[bool, typer.Option("--force", help="Replace files of any kind.")]
ExecutorFlag = Annotated[
    str,
    typer.Option(
        "--executor",
        metavar="builtin|reference|vulkan",
        help="Built-in, Arm's reference model, or a GPU.",
    ),
]
TimeLimitFlag = Annotated[
    float | None,
    typer.Option("--time-limit", metavar="SECONDS", help="For each Vulkan run. By default 300."),
]
VersionFlag = Annotated[
    bool,
    typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
]


def make_app() -> typer.Typer:
    # Typer's rich help would double the time that --help takes.
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def command(app: typer.Typer, *, examples: Sequence[str]) -> Callable[[Function], Function]:
    """Register a function as the app's only command, and turn its errors into exit statuses."""
    return app.command(
        cls=_GuardedCommand,
        epilog="\n".join(examples),
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


class _GuardedCommand(TyperCommand):
    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        # The examples are not wrapped, so that they can be copied.
        lines = "".join(f"  {line}\n" for line in (self.epilog or "").splitlines())
        formatter.write(f"\nExamples:\n{lines}")

    def main(self, args: Sequence[str] | None = None, *rest: Any, **options: Any) -> NoReturn:
        words = list(sys.argv[1:] if args is None else args)
        if args is None:  # We own the process, and most objects live until exit, so collect rarely.
            gc.set_threshold(100_000)
            atexit.register(gc.freeze)
        if args is None and os.name == "nt":
            with_values = [x for x in self.params if not getattr(x, "is_flag", True)]
            words = list(expanded(words, [flag for x in with_values for flag in x.opts]))
        _replace_closed_streams()
        try:
            status = self._run(words, options.get("prog_name"))
            sys.stdout.flush()
        except OSError as error:
            status = _abandon_output(error)
        sys.exit(status)

    def _run(self, words: list[str], name: str | None) -> int:
        name = name or os.path.basename(sys.argv[0])
        as_json = "--json" in (words[: words.index("--")] if "--" in words else words)
        try:
            with interruptible(), remembering_pipes(), self.make_context(name, words) as context:
                self.invoke(context)
        except typer.Exit as stop:
            return int(stop.exit_code)
        except TosaToolsError as error:
            return _report(error, as_json)
        except _ParserError as error:
            return _report(UsageError(f"{error.format_message()} See '{name} --help'."), as_json)
        except MemoryError:
            return _report(ExecutionError("this machine ran out of memory"), as_json)
        except KeyboardInterrupt:
            return _report(_Interrupted("interrupted"), as_json)
        return 0


class _Interrupted(TosaToolsError):
    exit_status = INTERRUPTED
    code = "interrupted"


def _replace_closed_streams() -> None:
    """Open the null device for each closed standard stream, before a file gets its descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115


def _abandon_output(error: OSError) -> int:
    """Silence stdout after an OSError, and return the exit status.

    The `files` module reports errors on our own files, so this one came from stdout or the system.
    """
    with suppress(OSError, ValueError):  # Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError):
        return BROKEN_PIPE
    with suppress(OSError):
        _write(sys.stderr, f"error: {printable(error)}", "red")
    return UsageError.exit_status


def _report(error: TosaToolsError, as_json: bool) -> int:
    if as_json:
        print_json({"ok": False, "message": error.headline, "errors": errors_to_json(error)})
    else:
        _write(sys.stderr, f"error: {printable(with_flags(error.headline), lines=True)}", "red")
        for line in summarized(error.errors):
            _write(sys.stderr, f"  {printable(with_flags(line))}", None)
    return error.exit_status


def errors_to_json(error: TosaToolsError) -> list[dict[str, Any]]:
    details = [detail.to_json() for detail in error.errors]
    return details or [{"code": error.code, "message": error.headline}]


def finish(ok: bool) -> None:
    """Exit with status 1 unless `ok`. The caller has already printed the reason."""
    if not ok:
        raise typer.Exit(1)


def is_styled(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def console(stream: TextIO) -> "Console":
    """Return a rich console that does not interpret markup in the text that it prints."""
    from rich.console import Console

    return Console(file=stream, markup=False, emoji=False, highlight=False)


def _write(stream: TextIO, line: str, style: str | None) -> None:
    encoding = stream.encoding or "utf-8"
    line = line.encode(encoding, "backslashreplace").decode(encoding)
    if style and is_styled(stream):
        console(stream).print(line, style=style, soft_wrap=True)
    else:
        print(line, file=stream)


def say(line: object = "", style: str | None = None) -> None:
    """Print one line of the result to stdout. Markup and control characters are shown as text."""
    _write(sys.stdout, printable(with_flags(line)), style)


def warn(message: object) -> None:
    _write(sys.stderr, f"warning: {printable(with_flags(message))}", "yellow")


def note(message: object) -> None:
    _write(sys.stderr, f"note: {printable(message)}", "dim")


def complain(message: object) -> None:
    """Print an error to stderr without ending the command."""
    _write(sys.stderr, f"error: {printable(message)}", "red")


def relay(output: str) -> None:
    """Print another program's output to stderr."""
    _write(sys.stderr, printable(output, lines=True), None)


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
