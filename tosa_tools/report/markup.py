"""Builds HTML, escaping every plain string."""

import math
from html import escape

from tosa_tools.support.errors import printable


class Markup(str):
    """Marks a string that is already HTML and must not be escaped."""


def text(value: object) -> Markup:
    if isinstance(value, Markup):
        return value
    return Markup(escape(printable(value)))


def join(*parts: object) -> Markup:
    return Markup("".join(text(part) for part in parts if part is not None))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """Build an HTML element. Children and attributes that are None are left out.

    The keyword `class_` is written as class, and `data_key` as data-key.
    """
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{text(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{listed}>{join(*children)}</{name}>")


def number(value: float) -> str:
    return f"{value:.3g}" if math.isfinite(value) else "∞"


def shortened(name: str, length: int) -> str:
    """Truncate a name to `length` characters, keeping its end, which is the most specific part."""
    return name if len(name) <= length else f"…{name[1 - length :]}"
