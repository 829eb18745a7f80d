"""Writes the page of a comparison to a file."""

import os
from pathlib import Path

import onnx

from tosa_tools.comparison.report.page import render
from tosa_tools.comparison.result import Result
from tosa_tools.data.folders import hiding_folders
from tosa_tools.files import PathLike, replacing
from tosa_tools.model import Model


def save_page(
    result: Result, reference: object, candidate: object, inputs: object, path: PathLike
) -> None:
    hidden = hiding_folders([reference, candidate, inputs])
    page = render(result, _name(reference), _name(candidate), hidden)
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))  # A file's name need not be UTF-8.


def _name(compared: object) -> str:
    if isinstance(compared, str | os.PathLike):
        return Path(compared).name
    if isinstance(compared, onnx.ModelProto):
        return "the ONNX model"
    return "the TOSA model" if isinstance(compared, Model) else "the saved outputs"
