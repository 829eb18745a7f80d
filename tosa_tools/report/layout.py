"""Builds the frame of a report page, its sections and its sortable tables."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files

from tosa_tools import __version__
from tosa_tools.report.markup import Markup, join, number, tag


def document(command: str, title: str, sections: Sequence[Markup | None]) -> str:
    """Return a whole page, which needs no other file."""
    folder = files("tosa_tools.report")
    style, script = (Markup((folder / name).read_text("utf-8")) for name in ("page.css", "sort.js"))
    # This policy makes the browser refuse any other script, and any request.
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    head = join(
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("title", f"{command}: {title}"),
        tag("style", style),
    )
    footer = tag("footer", f"{command}, onnx-tosa-tools {__version__}")
    body = tag("body", tag("main", *sections, footer), tag("script", script))
    return f"<!doctype html>\n{tag('html', tag('head', head), body, lang='en')}\n"


def _digest(source: str) -> str:
    return f"sha256-{b64encode(sha256(source.encode()).digest()).decode()}"


def section(title: str, note: object, *content: Markup) -> Markup:
    return tag("section", tag("h2", title), tag("p", note) if note else None, *content)


def table(
    name: str, headings: Sequence[str], rows: Sequence[tuple[str | None, list[Markup]]]
) -> Markup:
    """Build a sortable table from rows of (CSS class, cells).

    A heading that starts with '>' marks a numeric column.
    """
    head = [
        tag("th", tag("button", h.lstrip(">")), scope="col", class_="n" if h[0] == ">" else None)
        for h in headings
    ]
    body = tag("tbody", *(tag("tr", *cells, class_=kind) for kind, cells in rows))
    return tag("div", tag("table", tag("thead", tag("tr", *head)), body, id=name), class_="scroll")


def figure_cell(value: float | None, shown: str | None = None) -> Markup:
    if value is None:
        return tag("td", shown or "", class_="n")
    key = str(value).replace("inf", "Infinity")
    return tag("td", shown or number(value), class_="n", data_key=key)


def name_cell(name: str) -> Markup:
    return tag("td", name, class_="name")
