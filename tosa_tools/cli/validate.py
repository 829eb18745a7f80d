"""Implements `tosa-validate`, which checks TOSA files and reports their requirements and errors."""

from pathlib import Path
from typing import Any

import click

from tosa_tools.cli.command import command, errors_to_json, finish
from tosa_tools.cli.declared import flags_of, keywords_from
from tosa_tools.cli.terminal import complain, print_json, say
from tosa_tools.options import ValidateOptions
from tosa_tools.support.errors import UnreadableFileError


@command(
    click.Argument(["paths"], metavar="FILE.tosa...", nargs=-1, required=True),
    *flags_of(ValidateOptions),
    click.Option(["--dump", "show_graph"], is_flag=True, help="Print the graph as text."),
    examples=[
        "tosa-validate model.tosa",
        "tosa-validate *.tosa --profile pro_int --extension int16",
        "tosa-validate model.tosa --dump",
    ],
)
def app(paths: tuple[str, ...], show_graph: bool, as_json: bool, **flags: Any) -> None:
    """Check files against TOSA 1.0, and list every error.

    For a valid file, say which profiles, extensions and level it needs. The exit status is 0 if
    all are valid, 1 if one is invalid, and 2 if one cannot be read.
    """
    device = keywords_from(ValidateOptions, flags)
    results = [_check(Path(path), device, show_graph, as_json) for path in paths]
    valid = sum(result["ok"] for result in results)
    if as_json:
        print_json({"ok": valid == len(paths), "files": results})
    elif len(paths) > 1:
        say(f"{valid} of {len(paths)} files are valid")
    if any(result["requires"] is None for result in results):
        raise click.exceptions.Exit(UnreadableFileError.exit_status)
    finish(valid == len(paths))


def _check(path: Path, device: dict[str, Any], show_graph: bool, as_json: bool) -> dict[str, Any]:
    # Imported here, so that --help need not wait for numpy.
    from tosa_tools.api.model import load
    from tosa_tools.serial.dump import dump

    try:
        model = load(path)
    except UnreadableFileError as error:
        if not as_json:
            complain(error)
        return {"path": path, "ok": False, "errors": errors_to_json(error), "requires": None}
    report = model.validate(**device)
    lines = dump(model.graph) if show_graph else []
    if as_json:
        extras = {"dump": lines} if show_graph else {}
        older = {"upgraded_from": model.graph.version} if model.graph.upgraded else {}
        return {"path": path, **report.to_json(), **older, **extras}
    for line in lines:
        say(line)
    if report.ok:
        say(f"{path}: valid; needs {report.requires}", "green")
    else:
        count = len(report.errors)
        say(f"{path}: invalid; {count} {'error' if count == 1 else 'errors'}", "red")
    if model.graph.upgraded:
        say(f"  The file is TOSA {model.graph.version}, and was checked as upgraded to 1.0.")
    for diagnostic in report.errors:
        say(f"  {diagnostic}")
    return {"ok": report.ok, "requires": report.requires}
