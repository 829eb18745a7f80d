"""Reads and writes whole files. Errors name their cause, and no write is left half done."""

import mmap
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tosa_tools.errors import UnreadableFileError, UsageError

PathLike = str | os.PathLike[str]
Buffer = bytes | mmap.mmap

# Smaller files are copied, so that changing one later cannot disturb a loaded model.
_MAP_FROM_BYTES = 32 << 20
# Bytecode, or text that gets to a module or a function after comments and aliases.
_MLIR = re.compile(rb'\A(ML\xefR|(\s*(//|#|!).*\n)*+\s*("?(builtin\.)?module|"?func\.func)\b)')
_MLIR_WITHIN_BYTES = 1 << 20


def read_file(path: PathLike) -> Buffer:
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size < _MAP_FROM_BYTES:
                return file.read(_MAP_FROM_BYTES)
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise UnreadableFileError(f"cannot read {path}: {error.strerror}") from None


def identify(data: Buffer) -> str | None:
    """Name a file's format from its first bytes, as a phrase such as 'a zip archive'."""
    head = data[:64]
    if not head:
        return "empty"
    if head[4:8] == b"TOSA":
        return "a TOSA file"
    if head[4:8] == b"TFL3":
        return "a TFLite model"
    if head[4:8] == b"ORTM":
        return "in onnxruntime's own .ort format (use the .onnx file that it was made from)"
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer (run `git lfs pull` to fetch the real file)"
    if head.startswith(b"PK\x03\x04"):
        return "a zip archive"
    if head.startswith(b"\x93NUMPY"):
        return "a numpy array"
    if _MLIR.search(data[:_MLIR_WITHIN_BYTES]):
        return (
            "MLIR (make a flatbuffer of it with Arm's tosa-tools: `tosa-translate --serialize "
            "--retain-graph-input-output-names model.mlir -o model.tosa`)"
        )
    if head[0] == 0x08 and len(head) > 2 and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42":
        return "an ONNX model"
    if all(32 <= byte < 127 or byte in b"\t\r\n" for byte in head):
        return "text"
    return None


def is_tosa_file(path: PathLike) -> bool:
    return read_file(path)[4:8] == b"TOSA"


def refuse_overwriting(output: PathLike, *inputs: PathLike) -> None:
    for source in inputs:
        with suppress(OSError):
            if os.path.samefile(output, source):
                raise UsageError(f"{output} is also an input; choose another name to write to")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write under a temporary name, and rename only when all is written."""
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".{target.name[:100]}.{os.urandom(4).hex()}.tmp"
    try:
        if target.exists() and not target.is_file():  # Renaming would replace a pipe or a device.
            with open(target, "wb") as file:
                yield file
            return
        try:
            with open(temporary, "xb") as file:
                yield file
            os.replace(temporary, target)
        finally:
            with suppress(OSError):
                temporary.unlink()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write several files and make their folders. None is renamed until all are written."""
    made: list[Path] = []
    try:
        with ExitStack() as renames:
            for path, data in contents.items():
                _make_folders(path, made)
                file = renames.enter_context(replacing(path))
                file.write(data)
                file.flush()
    except BaseException:
        for folder in reversed(made):
            with suppress(OSError):
                folder.rmdir()
        raise


def _make_folders(path: Path, made: list[Path]) -> None:
    for folder in reversed(path.parents):
        if not os.path.isdir(folder):
            try:
                folder.mkdir()
            except OSError as error:
                raise UsageError(f"cannot make the folder {folder}: {error.strerror}") from None
            made.append(folder)
