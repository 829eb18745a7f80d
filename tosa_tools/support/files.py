"""Reads and writes whole files. Errors name their cause, and no write is left half done."""

import io
import mmap
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tosa_tools.support.errors import UnreadableFileError, UsageError

PathLike = str | os.PathLike[str]
Buffer = bytes | mmap.mmap

# Smaller files are copied, so that changing one later cannot disturb a loaded model.
_MAP_FROM_BYTES = 32 << 20
# Bytecode, or text that gets to a module or a function after comments and aliases.
_MLIR = re.compile(rb'\A(ML\xefR|(\s*(//|#|!).*\n)*+\s*("?(builtin\.)?module|"?func\.func)\b)')
_MLIR_WITHIN_BYTES = 1 << 20
MLIR = (
    "MLIR (make a flatbuffer of it with Arm's tosa-tools: `tosa-translate --serialize "
    "--retain-graph-input-output-names model.mlir -o model.tosa`)"
)
TFLITE = "a TFLite model"
GIT_LFS_START = b"version https://git-lfs"
_MOST_PIPED_BYTES = 2 << 30  # The most that a protobuf or a flatbuffer can hold.
_pipes: ContextVar[dict[tuple[int, int], bytes]] = ContextVar("pipes")


@contextmanager
def remembering_pipes() -> Iterator[None]:
    """Keep what is read from each pipe, so that it can be read again like a file."""
    token = _pipes.set(_pipes.get({}))
    try:
        yield
    finally:
        _pipes.reset(token)


def is_pipe(path: PathLike) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


def read_file(path: PathLike) -> Buffer:
    try:
        if is_pipe(path):
            return _read_pipe(path)
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size < _MAP_FROM_BYTES:
                return file.read(_MAP_FROM_BYTES)
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise UnreadableFileError(f"cannot read {path}: {error.strerror}") from None


def _read_pipe(path: PathLike) -> bytes:
    status, known = os.stat(path), _pipes.get({})
    if (identity := (status.st_dev, status.st_ino)) not in known:
        received = io.BytesIO()
        with open(path, "rb") as pipe:
            while chunk := pipe.read(1 << 20):
                if received.tell() >= _MOST_PIPED_BYTES:
                    raise UnreadableFileError(f"{path} is a pipe of over 2 GiB; save it as a file")
                received.write(chunk)
        known[identity] = received.getvalue()
    return known[identity]


def open_binary(path: PathLike) -> BinaryIO:
    """Open a file or a pipe for reading, in a way that allows seeking."""
    try:
        return io.BytesIO(_read_pipe(path)) if is_pipe(path) else open(path, "rb")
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
        return TFLITE
    if head.startswith(b"VGF1"):
        return "a VGF file"
    if head[4:8] == b"ORTM":
        return "in onnxruntime's own .ort format (use the .onnx file that it was made from)"
    if head.startswith(GIT_LFS_START):
        return "a Git LFS pointer (run `git lfs pull` to fetch the real file)"
    if head.startswith(b"PK\x03\x04"):
        return "a zip archive"
    if head.startswith(b"\x93NUMPY"):
        return "a numpy array"
    if _MLIR.search(data[:_MLIR_WITHIN_BYTES]):
        return MLIR
    if head[0] == 0x08 and len(head) > 2 and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42":
        return "an ONNX model"
    if all(32 <= byte < 127 or byte in b"\t\r\n" for byte in head):
        return "text"
    return None


def is_tosa_file(path: PathLike) -> bool:
    return read_file(path)[4:8] == b"TOSA"


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Write under a temporary name, and rename only when all is written."""
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".{target.name[:100]}.{os.urandom(4).hex()}.tmp"
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # Renaming would replace a device.
            with open(path, "wb") as file:
                yield file
            return
        old = target.stat() if target.exists() else None
        mode = 0o666 if old is None else 0o600  # Until it has the permissions of the old file.
        try:
            with open(temporary, "xb", opener=partial(os.open, mode=mode)) as file:
                yield file
            if old is not None:
                _copy_permissions(old, temporary)
            os.replace(temporary, target)
        finally:
            with suppress(OSError):
                temporary.unlink()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    """Keep the owner, the group and the mode, as far as the user and the file system may."""
    if hasattr(os, "chown"):
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(path, owner, group)
    with suppress(OSError):
        os.chmod(path, old.st_mode & 0o777)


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
