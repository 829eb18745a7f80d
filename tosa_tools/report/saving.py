"""Writes a page to a file."""

from collections.abc import Iterable, Mapping
from typing import Any

from tosa_tools.data.folders import hiding_folders
from tosa_tools.options import with_flags
from tosa_tools.report.rendering import TEMPLATES
from tosa_tools.support.files import PathLike, replacing


def save_page(
    template: str, facts: Mapping[str, Any], sources: Iterable[object], path: PathLike
) -> None:
    """Fill the template. Its `hidden` takes the sources' folders out of texts that name files."""
    hidden = hiding_folders(sources)
    page = TEMPLATES.get_template(template).render(facts, hidden=lambda x: hidden(with_flags(x)))
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))  # A file's name need not be UTF-8.
