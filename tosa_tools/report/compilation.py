"""Renders what a compiled model costs as an HTML page."""

from tosa_tools.data.folders import hiding_folders
from tosa_tools.firmware.result import Compiled
from tosa_tools.report.charts import bar_lengths
from tosa_tools.report.rendering import TEMPLATES

_MOST_BARS = 20


def render(compiled: Compiled, model: str, inputs: object = None) -> str:
    """Return the page. `model` is the name that it shows for the TOSA file."""
    cycles = [node.cycles for node in compiled.nodes]
    return TEMPLATES.get_template("compilation.html").render(
        compiled=compiled,
        model=model,
        hidden=hiding_folders([inputs]),
        total=sum(cycles) or 1,
        bar_lengths=bar_lengths(cycles[:_MOST_BARS], longest=580),
    )
