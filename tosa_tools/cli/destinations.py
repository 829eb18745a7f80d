"""Checks a command's output path up front, because the work before writing may take long."""

import os
from pathlib import Path

from tosa_tools.support.errors import UsageError
from tosa_tools.support.files import is_pipe, is_tosa_file
from tosa_tools.support.overwriting import check_destination, check_writable, refuse_overwriting


def checked_destination(text: str, writes: str, *sources: object, force: bool) -> Path:
    """Return the path to write to, unless it cannot be written or something would be lost.

    `writes` is the usual suffix of what is written. `sources` are the models and data to read.
    """
    from tosa_tools.data.folders import files_of

    refuse_overwriting(text, *files_of(sources))
    check_destination(text, writes, force)
    refuse_stdout(text)
    check_writable(text)
    return Path(text)


def refuse_stdout(path: str) -> None:
    if is_pipe(path) and os.path.samestat(os.stat(path), os.fstat(1)):
        raise UsageError(f"cannot write {path}: the report goes there; give a file's name")


def check_folder(folder: Path) -> None:
    """Raise a UsageError if `folder` can be neither written to nor made."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not os.path.isdir(nearest):
        raise UsageError(f"cannot write into {folder}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"cannot write into {folder}: {nearest} is read-only")


def spare_external_data(destination: Path, source: Path) -> None:
    """Raise a UsageError if `destination` is one of the ONNX model's external data files."""
    if not os.path.isfile(destination):
        return
    if os.access(destination, os.R_OK) and is_tosa_file(destination):
        return  # Parsing the model to be sure would raise the peak memory by its size.
    from tosa_tools.frontend.reading.external_data import external_files
    from tosa_tools.frontend.reading.loading import load_onnx

    refuse_overwriting(destination, *external_files(load_onnx(source), source))
