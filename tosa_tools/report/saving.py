"""Writes the page of a comparison to a file."""

from collections.abc import Iterable

from tosa_tools.comparison.result import Result
from tosa_tools.data.folders import hiding_folders
from tosa_tools.options import with_flags
from tosa_tools.report.comparison import render
from tosa_tools.support.files import PathLike, replacing


def save_page(
    result: Result, reference: str, candidate: str, sources: Iterable[object], path: PathLike
) -> None:
    hidden = hiding_folders(sources)
    page = render(result, reference, candidate, lambda text: hidden(with_flags(text)))
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))  # A file's name need not be UTF-8.
