"""Renders the templates of the pages. Whatever they print is escaped, so it stays text."""

import math
from base64 import b64encode
from hashlib import sha256

from jinja2 import Environment, PackageLoader, StrictUndefined

from tosa_tools import __version__
from tosa_tools.report.charts import ScatterPlot
from tosa_tools.support.errors import printable


def _without_control_characters(value: object) -> object:
    is_html = hasattr(value, "__html__")  # Such as the result of a macro.
    return value if is_html else printable(value)


def _digest(source: str) -> str:
    return f"sha256-{b64encode(sha256(source.encode()).digest()).decode()}"


def _number(value: float) -> str:
    return f"{value:.3g}" if math.isfinite(value) else "∞"


def _shortened(name: str, length: int) -> str:
    """Truncate a name to `length` characters, keeping its end, which is the most specific part."""
    return name if len(name) <= length else f"…{name[1 - length :]}"


TEMPLATES = Environment(
    loader=PackageLoader("tosa_tools.report"),
    autoescape=True,
    finalize=_without_control_characters,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.globals.update(version=__version__, infinity=math.inf, scatter=ScatterPlot)
TEMPLATES.filters.update(
    digest=_digest,
    number=_number,
    shortened=_shortened,
    thousands="{:,}".format,
    percent="{:.1%}".format,
)
