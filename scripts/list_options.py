"""Writes docs/reference/options.md from the declarations: `python scripts/list_options.py`."""

from importlib import import_module
from pathlib import Path

import click

from tosa_tools import options
from tosa_tools.support.declaring import USUAL, declarations

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "options.md"
COMMANDS = {
    "convert": options.ConvertOptions,
    "validate": options.ValidateOptions,
    "diff": options.DiffOptions,
    "run": options.RunOptions,
    "compile": options.CompileOptions,
}
_INTRODUCTION = """\
# Options

<!-- Written by scripts/list_options.py. Change tosa_tools/options.py, and run that again. -->

Each command has a function of the same name in Python, such as `tosa_tools.convert`. A flag of the
form `NAME=VALUE` is a dictionary there, and any other that can be repeated is a list. Every command
also has `--json`, `--help` and `--version`.
"""


def _row(flag: click.Option | None, keyword: str, meaning: str, default: object = None) -> str:
    spelled = ", ".join([*flag.opts, *flag.secondary_opts]) if flag else ""
    if flag and not flag.is_flag:
        spelled += f" {flag.metavar}"
    if default and isinstance(default, str | float):
        meaning += f" By default {default:{'g' if isinstance(default, float) else ''}}."
    cells = [f"`{text}`" if text else "" for text in (spelled, keyword)]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in (*cells, meaning)) + " |"


def _table(title: str, flags: list[click.Option], declared: type) -> list[str]:
    lines = [f"## {title}", "", "| Flag | Keyword | Meaning |", "|---|---|---|"]
    known = {each.keyword: each for each in declarations(declared)}
    for flag in flags:
        if each := known.pop(str(flag.name), None):
            lines.append(_row(flag, each.keyword, str(flag.help), each.default))
        else:
            lines.append(_row(flag, "", str(flag.help)))
    return [*lines, *(_row(None, each.keyword, each.help) for each in known.values()), ""]


def render() -> str:
    lines, for_data = [_INTRODUCTION], {}
    reading = {each.keyword for each in declarations(options.Preprocessing)}
    for name, declared in COMMANDS.items():
        parameters = import_module(f"tosa_tools.cli.{name}").app.params
        flags = [x for x in parameters if isinstance(x, click.Option)]
        for_data |= {x.name: x for x in flags if x.name in reading}
        own = [x for x in flags if x.name not in {*reading, "as_json", "version"}]
        own.sort(key=lambda flag: options.GROUPS.index(getattr(flag, "group", USUAL)))
        lines += _table(f"tosa-{name}", own, declared)
    lines += _table("Input data", list(for_data.values()), options.Preprocessing)
    return "\n".join([*lines, "In Python, these are keywords of `Dataset`.", ""])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
