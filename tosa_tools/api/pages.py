"""Checks where an HTML page is to go, and writes those of `diff` and `convert`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from tosa_tools.api.model import Model
from tosa_tools.data.folders import files_of
from tosa_tools.frontend.reading.external_data import external_files
from tosa_tools.frontend.reading.loading import load_onnx
from tosa_tools.options import ConvertOptions
from tosa_tools.support.files import PathLike
from tosa_tools.support.overwriting import check_destination, check_writable, refuse_overwriting

if TYPE_CHECKING:
    from tosa_tools.pipeline.prepare import Prepared
    from tosa_tools.search.choice import Choice


def check_page(path: PathLike, sources: Iterable[object], force: bool) -> None:
    refuse_overwriting(path, *files_of(sources))
    check_destination(path, ".html", force)
    check_writable(path)


def files_of_onnx(model: PathLike | onnx.ModelProto) -> list[object]:
    if isinstance(model, onnx.ModelProto):
        return []
    return [model, *external_files(load_onnx(model, with_weights=False), model)]


def title(compared: object) -> str:
    if isinstance(compared, str | os.PathLike):
        return Path(compared).name
    if isinstance(compared, onnx.ModelProto):
        return "the ONNX model"
    return "the TOSA model" if isinstance(compared, Model) else "the saved outputs"


def save_conversion(
    model: Model, source: object, prepared: "Prepared", choice: "Choice", options: ConvertOptions
) -> None:
    from tosa_tools.comparison.classification import Classification
    from tosa_tools.report.saving import save_page

    reference, answers, classified = (
        prepared.reference,
        choice.accuracy and choice.accuracy.answers,
        None,
    )
    if reference and reference.labels and answers:
        names = [sample.name for sample in reference.samples]
        classified = Classification(answers, reference.labels, names, options.max_drop)
    facts = {"model": model, "source": title(source), "classified": classified}
    save_page("conversion.html", facts, [source, options.calibration], options.html)
