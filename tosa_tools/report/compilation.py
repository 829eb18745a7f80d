"""Renders what a compiled model costs as an HTML page."""

from tosa_tools.data.folders import hiding_folders
from tosa_tools.firmware.result import Compiled
from tosa_tools.report.rendering import TEMPLATES

_MOST_BARS = 20


def render(compiled: Compiled, model: str, inputs: object = None) -> str:
    """Return the page. `model` is the name that it shows for the TOSA file."""
    return TEMPLATES.get_template("compilation.html").render(
        compiled=compiled,
        model=model,
        hidden=hiding_folders([inputs]),
        total=sum(node.cycles for node in compiled.nodes) or 1,
        bars=_MOST_BARS,
    )
