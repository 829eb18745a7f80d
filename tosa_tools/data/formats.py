"""Opens one data file. Arrays stay on disk until they are asked for, and nothing is unpickled."""

import io
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from tosa_tools.data.coercion import Expected, as_array
from tosa_tools.data.contents import Contents, NamedArrays, Preprocessed, SingleArray, Stored
from tosa_tools.data.dataset import Dataset
from tosa_tools.data.recordings import open_recording
from tosa_tools.data.tables.values import open_table
from tosa_tools.errors import UnreadableFileError, UsageError
from tosa_tools.files import GIT_LFS_START, identify, is_pipe, open_binary, read_file
from tosa_tools.spec.types import Array, Shape

RAW_SUFFIXES = (".bin", ".raw")
# The kind of data for each suffix. Of several kinds in a folder, the first that fits is read.
KINDS = {
    **dict.fromkeys((".npy", ".npz", ".pb", ".json", *RAW_SUFFIXES), "array"),
    **dict.fromkeys((".wav", ".flac"), "recording"),
    **dict.fromkeys((".png", ".jpg", ".jpeg"), "picture"),
    **dict.fromkeys((".csv", ".tsv"), "table"),
}
SUFFIXES = tuple(KINDS)
_SIGNATURES = {"recording": rb"(RIFF|RF64)....WAVE|fLaC", "picture": rb"\x89PNG|\xff\xd8\xff"}

# What zipfile and numpy raise for a damaged, encrypted or oddly compressed file.
_CORRUPTION_ERRORS = (
    *(ValueError, EOFError, SyntaxError, TokenError, TypeError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error),
)


def open_file(path: Path) -> Contents:
    suffix = path.suffix.lower()
    with _reading(path), open_binary(path) as file:
        head = file.read(64)
    if head.startswith(b"\x93NUMPY"):
        stored = _open_npy(str(path), partial(_plain_file, path))
        return SingleArray(lambda _: stored)
    if suffix in RAW_SUFFIXES:
        return SingleArray(partial(_open_raw, path))
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return [_open_npz(path)]
    if suffix == ".pb":
        return _open_pb(path)
    signed = (kind for kind, start in _SIGNATURES.items() if re.match(start, head, re.S))
    kind = next(signed, KINDS.get(suffix))
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if kind in (None, "array") and (suffix == ".json" or start[:1] in (b"{", b"[")):
        return _open_json(path)
    if kind is None and is_pipe(path) and identify(start) == "text":  # A pipe has no suffix.
        kind = "table"
    if kind in _PREPROCESSED and head and not head.startswith(GIT_LFS_START):
        return Preprocessed(kind, partial(_PREPROCESSED[kind], path))
    found = "a pickle, which is never loaded" if head[:1] == b"\x80" else identify(head)
    raise UnreadableFileError(
        f"{path} is {found or 'of an unknown format'}; data can be {', '.join(SUFFIXES)}"
    )


def _open_picture(path: Path, port: Expected, dataset: Dataset, recorded: Dataset) -> Stored:
    from tosa_tools.data.pictures import open_picture  # Pillow is slow to import.

    return open_picture(path, port, dataset, recorded)


_PREPROCESSED = {"recording": open_recording, "picture": _open_picture, "table": open_table}


@contextmanager
def _reading(source: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnreadableFileError(f"cannot read {source}: {error.strerror or error}") from None
    except _CORRUPTION_ERRORS as error:
        raise UnreadableFileError(f"{source} is damaged: {error}") from None


@contextmanager
def _plain_file(path: Path) -> Iterator[tuple[IO[bytes], int]]:
    with open_binary(path) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        yield file, size


@contextmanager
def _zip_member(archive: zipfile.ZipFile, member: str) -> Iterator[tuple[IO[bytes], int]]:
    with archive.open(member) as file:
        yield file, archive.getinfo(member).file_size


def _open_npy(
    source: str, opener: Callable[[], AbstractContextManager[tuple[IO[bytes], int]]]
) -> Stored:
    with _reading(source), opener() as (file, size):
        shape, fortran, dtype = _npy_header(file)
        start = file.tell()
    if dtype.hasobject:
        raise UnreadableFileError(
            f"{source} holds pickled Python objects, which are never loaded; "
            "save plain arrays, as np.savez(path, name=array) does"
        )
    if min(shape, default=0) < 0 or start + prod(shape) * dtype.itemsize > size:
        raise UnreadableFileError(f"{source} is cut short: it cannot hold shape {list(shape)}")

    def pieces(count: int, piece: Shape) -> Iterator[Array]:
        with _reading(source), opener() as (file, _):
            file.read(start)
            for _ in range(count):
                flat = np.frombuffer(file.read(prod(piece) * dtype.itemsize), dtype)
                yield flat.reshape(piece, order="F" if fortran else "C")

    def whole() -> Array:
        (array,) = pieces(1, shape)
        return array

    def rows() -> Iterator[Array]:
        return map(np.asarray, whole()) if fortran else pieces(shape[0], shape[1:])

    return Stored(shape, dtype, whole, rows)


def _npy_header(file: Any) -> tuple[Shape, bool, np.dtype[Any]]:
    module: Any = npy  # Typed only in newer numpy.
    major, _ = module.read_magic(file)
    read = module.read_array_header_1_0 if major == 1 else module.read_array_header_2_0
    shape, fortran, dtype = read(file)
    return shape, fortran, dtype


def _open_npz(path: Path) -> NamedArrays:
    # Opening reads the whole directory, so the arrays share one archive. It closes with the last.
    with _reading(path):
        archive = zipfile.ZipFile(io.BytesIO(read_file(path)) if is_pipe(path) else path)
    names = archive.namelist()
    members = [name for name in names if name.endswith(".npy")]
    if "xl/workbook.xml" in names:
        raise UnreadableFileError(f"{path} is an Excel workbook; save its sheet as CSV")
    if names and not members:
        raise UnreadableFileError(f"{path} is a zip archive with no numpy array in it")
    return {
        member[:-4]: partial(
            _open_npy, f"'{member[:-4]}' in {path}", partial(_zip_member, archive, member)
        )
        for member in members
    }


def _open_raw(path: Path, expected: Expected) -> Stored:
    data, count = read_file(path), prod(expected.shape)
    for form in (expected, *expected.forms):
        if len(data) == count * form.dtype.itemsize:
            dtype = np.dtype(np.uint8) if form.dtype.kind == "b" else form.dtype
            return Stored.of(np.frombuffer(data, dtype).reshape(form.shape))
    size = count * expected.dtype.itemsize
    raise UsageError(f"{path} has {len(data)} bytes, but {expected} takes {size}")


def _open_pb(path: Path) -> SingleArray:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensor = onnx.load_tensor_from_string(bytes(read_file(path)))
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        stored = Stored.of(onnx.numpy_helper.to_array(tensor))
    except (DecodeError, KeyError, TypeError, ValueError) as error:
        raise UnreadableFileError(f"{path} is not an ONNX tensor: {error}") from None
    numbered = re.fullmatch(r"(?:in|out)put_([0-9]+)", path.stem)
    return SingleArray(lambda _: stored, tensor.name, int(numbered[1]) if numbered else None)


def _open_json(path: Path) -> Contents:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        names = [name for name, _ in pairs]
        if len(set(names)) < len(names):
            raise UsageError(f"{path} gives '{max(names, key=names.count)}' twice")
        return dict(pairs)

    try:
        # Given bytes, json finds the encoding and skips a byte order mark.
        document = json.loads(bytes(read_file(path)), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise UnreadableFileError(f"{path} is not valid JSON: {error}") from None
    samples = document if isinstance(document, list) and document else [document]
    if not all(isinstance(sample, dict) for sample in samples):
        stored = Stored.of(as_array(document, str(path)))
        return SingleArray(lambda _: stored)
    return [named_arrays(sample, str(path)) for sample in samples]


def named_arrays(values: Mapping[Any, Any], source: str) -> NamedArrays:
    def stored(name: Any) -> Stored:
        return Stored.of(as_array(values[name], f"'{name}' in {source}"))

    return {str(name): partial(stored, name) for name in values}
