"""Declares a command, and runs it so that every failure ends in a message and an exit status."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import click
from click.exceptions import Exit

from tosa_tools import __version__
from tosa_tools.cli.signals import interruptible
from tosa_tools.cli.terminal import print_json, say, write
from tosa_tools.cli.wildcards import expanded
from tosa_tools.options import GROUPS, with_flags
from tosa_tools.support.declaring import OTHER, USUAL
from tosa_tools.support.diagnostics import summarized
from tosa_tools.support.errors import ExecutionError, TosaToolsError, UsageError, printable
from tosa_tools.support.files import remembering_pipes

INTERRUPTED, BROKEN_PIPE = 130, 141  # The statuses that a shell gives SIGINT and SIGPIPE.


class Flag(click.Option):
    """Stands under a heading in the help. Any other option is a usual one."""

    def __init__(self, names: Sequence[str], group: str, **settings: Any) -> None:
        super().__init__(names, **settings)
        self.group = group


def command(
    *parameters: click.Parameter, examples: Sequence[str]
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function, which gets each parameter as a keyword."""
    common = [
        click.Option(
            ["--json", "as_json"], is_flag=True, help="Print one JSON object, also on failure."
        ),
        Flag(
            ["--version"],
            OTHER,
            is_flag=True,
            is_eager=True,
            expose_value=False,
            callback=_show_version,
            help="Show the version.",
        ),
    ]
    return lambda function: _GuardedCommand(
        None,
        {"help_option_names": ["-h", "--help"], "max_content_width": 100},
        function,
        [*parameters, *common],
        help=function.__doc__,
        epilog="\n".join(examples),
    )


def out_flag(metavar: str, help: str) -> click.Option:
    return click.Option(["-o", "--out"], metavar=metavar, help=help)


def force_flag() -> click.Option:
    help = "Replace a file of any kind, unless it is an input."
    return Flag(["--force"], OTHER, is_flag=True, help=help)


def _show_version(context: click.Context, flag: click.Parameter, is_wanted: bool) -> None:
    if is_wanted:
        say(f"onnx-tosa-tools {__version__}")
        raise Exit


class _GuardedCommand(click.Command):
    """Turns errors into exit statuses."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows: dict[str, list[tuple[str, str]]] = {title: [] for title in GROUPS}
        for flag in self.get_params(ctx):
            if isinstance(flag, click.Option) and (row := flag.get_help_record(ctx)):
                rows[getattr(flag, "group", USUAL if flag in self.params else OTHER)].append(row)
        for title in filter(rows.get, rows):
            with formatter.section(title):
                formatter.write_dl(rows[title])

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        # The examples are not wrapped, so that they can be copied.
        lines = "".join(f"  {line}\n" for line in (self.epilog or "").splitlines())
        formatter.write(f"\nExamples:\n{lines}")

    def main(self, args: Sequence[str] | None = None, *rest: Any, **options: Any) -> NoReturn:
        words = list(sys.argv[1:] if args is None else args)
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
        except Exit as stop:
            return int(stop.exit_code)
        except TosaToolsError as error:
            return _report(error, as_json)
        except click.UsageError as error:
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
        write(sys.stderr, f"error: {printable(error)}", "red")
    return UsageError.exit_status


def _report(error: TosaToolsError, as_json: bool) -> int:
    if as_json:
        summary = {"ok": False, "message": error.headline, "errors": errors_to_json(error)}
        nearest = [each.to_json() for each in getattr(error, "alternatives", ())]
        print_json(summary | ({"alternatives": nearest} if nearest else {}))
    else:
        write(sys.stderr, f"error: {printable(with_flags(error.headline), lines=True)}", "red")
        for line in summarized(error.errors):
            write(sys.stderr, f"  {printable(with_flags(line))}", None)
    return error.exit_status


def errors_to_json(error: TosaToolsError) -> list[dict[str, Any]]:
    details = [detail.to_json() for detail in error.errors]
    return details or [{"code": error.code, "message": error.headline}]


def finish(ok: bool) -> None:
    """Exit with status 1 unless `ok`. The caller has already printed the reason."""
    if not ok:
        raise Exit(1)
