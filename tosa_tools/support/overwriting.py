"""Decides which files may be replaced: those of the kind that we write, and never an input."""

import os
import re
from contextlib import suppress
from pathlib import Path

from tosa_tools.support.errors import UnreadableFileError, UsageError
from tosa_tools.support.files import MLIR, Buffer, PathLike, identify, read_file
from tosa_tools.support.messages import Message, Option

# What a suffix promises, in the words of `identify` where that knows the format.
_FORMATS = {
    **dict.fromkeys((".onnx", ".onnxtxt", ".onnxjson", ".ort"), "an ONNX model"),
    **dict.fromkeys((".html", ".htm"), "a web page"),
    **dict.fromkeys((".c", ".h"), "C source"),
    ".tflite": "a TFLite model",
    ".tosa": "a TOSA file",
    ".mlir": "MLIR",
    ".npy": "a numpy array",
    ".npz": "a zip archive",
    ".vgf": "a VGF file",
}
# People write these kinds by hand or with other tools too, so a file must show that it is ours.
_OUR_MARKS = {
    "C source": re.compile(rb"\A/\* [^\n]* by onnx-tosa-tools "),
    "a build file": re.compile(rb"\A# Written by onnx-tosa-tools "),
    "an ONNX model": re.compile(rb"\A\x08.\x12\x09tosa-diff", re.DOTALL),
    # Vela was given our numbered tensor names, and they stay in its file.
    "a TFLite model": re.compile(rb"\A(?=.*Vela Optimised).*\0\0\0t[0-9]+_\w*\0", re.DOTALL),
    "a web page": re.compile(rb"\A<!doctype html>.{,1024}<title>tosa-\w+: ", re.DOTALL),
    "MLIR": re.compile(rb"\A(// .*\n)*module \{\n(  tosa\..*\n)*  func\.func .*tosa\.tensor_name"),
}


def suffix_of_model(path: PathLike) -> str:
    """Return the suffix of the form in which a model is saved under this name."""
    return ".mlir" if os.fspath(path).lower().endswith(".mlir") else ".tosa"


def refuse_overwriting(output: PathLike, *inputs: PathLike) -> None:
    for source in inputs:
        with suppress(OSError):
            if os.path.samefile(output, source):
                raise UsageError(f"{output} is also an input; choose another name to write to")


def check_destination(path: PathLike, writes: str, force: bool = False) -> None:
    """Refuse to write a file of suffix `writes` where it would mislead, or replace other work."""
    text, ours = os.fspath(path), _FORMATS[writes]
    if os.path.isdir(text) or os.path.basename(text) in ("", ".", ".."):
        raise UsageError(f"cannot write {text or repr(text)}: it is a folder; give a file's name")
    named = _FORMATS.get(Path(text).suffix.lower())
    if named not in (None, ours):
        raise UsageError(
            f"cannot write {text}: that name is for {named}; give a name that ends in {writes}"
        )
    if not force and os.path.isfile(text) and (found := other_work(text, ours)):
        reason = f"cannot write {text}: it is {found}, which would be lost; "
        raise UsageError(Message(reason, "give another name, or add ", Option("force", True)))


def check_writable(path: PathLike) -> None:
    """Refuse a file that cannot be written, before the long work that would come first."""
    if not os.path.isdir(folder := Path(path).parent):
        raise UsageError(f"cannot write {path}: there is no folder {folder}")
    is_device = os.path.exists(path) and not os.path.isfile(path)
    if not is_device and not os.access(Path(os.path.realpath(path)).parent, os.W_OK):
        raise UsageError(f"cannot write {path}: its folder is read-only")


def other_work(path: PathLike, ours: str) -> str | None:
    """Describe what a file holds, unless that is nothing or of the kind that we write."""
    if not os.path.lexists(path):
        return None
    try:
        data = read_file(path)
    except UnreadableFileError:
        return "a file that cannot be read"
    if not len(data):
        return None
    found = _kind(path, data)
    if mark := _OUR_MARKS.get(ours):
        return None if mark.search(data) else f"{found or ours} that onnx-tosa-tools did not write"
    return None if found == ours else found or "a file of another kind"


def _kind(path: PathLike, data: Buffer) -> str | None:
    if (kind := identify(data)) == MLIR:
        return "MLIR"
    if kind == "a zip archive":
        import zipfile

        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if not all(name.endswith(".npy") for name in archive.namelist()):
                return "an archive of other files"
    return kind if kind in _FORMATS.values() else None
