"""Opens one data file. Arrays stay on disk until they are asked for, and nothing is unpickled."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from tosa_tools.data.coercion import Expected, as_array
from tosa_tools.data.contents import Contents, LazyArray, NamedArrays, SingleArray
from tosa_tools.data.dataset import Dataset
from tosa_tools.spec.types import Array, Shape
from tosa_tools.support.errors import UnreadableFileError, UsageError
from tosa_tools.support.files import GIT_LFS_START, identify, is_pipe, open_binary, read_file

_RAW_SUFFIXES = (".bin", ".raw")
# The kind of data for each suffix. Of several kinds in a folder, the first that fits is read.
KINDS = {
    **dict.fromkeys((".npy", ".npz", ".pb", ".json", *_RAW_SUFFIXES), "array"),
    **dict.fromkeys((".wav", ".flac", ".ogg", ".opus", ".mp3"), "recording"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff"), "picture"),
    **dict.fromkeys((".csv", ".tsv"), "table"),
}
SUFFIXES = tuple(KINDS)
# How a file starts that has none of those suffixes, as a pipe has not.
_SIGNATURES = {
    ".npy": rb"\x93NUMPY",
    ".npz": rb"PK(\x03\x04|\x05\x06)",
    ".json": rb"(\xef\xbb\xbf)?\s*[{\[]",
    ".wav": rb"(RIFF|RF64)....WAVE|fLaC|OggS|ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    ".png": rb"\x89PNG|\xff\xd8\xff|BM....\0\0|RIFF....WEBP|II\*\0|MM\0\*",
}

# What zipfile and numpy raise for a damaged, encrypted or oddly compressed file.
_CORRUPTION_ERRORS = (
    *(ValueError, EOFError, SyntaxError, TokenError, TypeError, RuntimeError, OverflowError),
    *(zipfile.BadZipFile, zlib.error),
)


def suffix_of(path: Path) -> str:
    """Return the suffix that says how a file is read, or refuse the file as no data."""
    with _reading(path), open_binary(path) as file:
        head = file.read(64)
    suffix = path.suffix.lower() if path.suffix.lower() in KINDS else _suffix_for(path, head)
    if suffix and (suffix in _RAW_SUFFIXES or (head and not head.startswith(GIT_LFS_START))):
        return suffix
    found = "a pickle, which is never loaded" if head[:1] == b"\x80" else identify(head)
    raise UnreadableFileError(
        f"{path} is {found or 'of an unknown format'}; data can be {', '.join(SUFFIXES)}"
    )


def open_arrays(path: Path, suffix: str) -> Contents:
    if suffix in _RAW_SUFFIXES:
        return SingleArray(partial(_open_raw, path))
    return _ARRAY_OPENERS[suffix](path)


def _suffix_for(path: Path, head: bytes) -> str | None:
    is_text = is_pipe(path) and identify(head.removeprefix(b"\xef\xbb\xbf")) == "text"
    # In a folder, a .txt is more often a note than a table, so it is not among the suffixes.
    otherwise = ".csv" if is_text or path.suffix.lower() == ".txt" else None
    return next((x for x, start in _SIGNATURES.items() if re.match(start, head, re.S)), otherwise)


def opener(kind: str) -> Callable[[Path, Expected, Dataset, Dataset], LazyArray]:
    """Return a function of the file, the input, the user's keywords and the recorded ones.

    Each is imported only when it is needed, since each loads a library.
    """
    if kind == "recording":
        from tosa_tools.data.recordings import open_recording

        return open_recording
    if kind == "picture":
        from tosa_tools.data.pictures import open_picture

        return open_picture
    from tosa_tools.data.tables.values import open_table

    return open_table


@contextmanager
def _reading(source: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnreadableFileError(f"cannot read {source}: {error.strerror or error}") from None
    except _CORRUPTION_ERRORS as error:
        raise UnreadableFileError(f"{source} is damaged: {error}") from None


def _open_npy(path: Path) -> SingleArray:
    """Map an .npy. np.load would go by the content, and call any damaged file a pickle."""
    with _reading(path), open_binary(path) as file:
        try:
            array = npy.read_array(file) if is_pipe(path) else npy.open_memmap(path, "r")
        except ValueError as error:
            # numpy raises the same class for objects as for damage.
            if "object" in str(error).lower():
                raise _pickled(path) from None
            raise
    return SingleArray(lambda _: LazyArray.of(array))


def _pickled(source: object) -> UnreadableFileError:
    return UnreadableFileError(
        f"{source} holds pickled Python objects, which are never loaded; "
        "save plain arrays, as np.savez(path, name=array) does"
    )


def _open_member(archive: zipfile.ZipFile, member: str, source: str) -> LazyArray:
    """Open an array in an .npz. np.load would read all its samples into memory at once."""
    with _reading(source), archive.open(member) as file:
        major, _ = npy.read_magic(file)
        shape, fortran, dtype = (
            npy.read_array_header_1_0(file) if major == 1 else npy.read_array_header_2_0(file)
        )
        start, size = file.tell(), archive.getinfo(member).file_size
    if dtype.hasobject:
        raise _pickled(source)
    if min(shape, default=0) < 0 or start + prod(shape) * dtype.itemsize > size:
        raise UnreadableFileError(f"{source} is cut short: it cannot hold shape {list(shape)}")

    def pieces(count: int, piece: Shape) -> Iterator[Array]:
        with _reading(source), archive.open(member) as file:
            file.read(start)
            for _ in range(count):
                flat = np.frombuffer(file.read(prod(piece) * dtype.itemsize), dtype)
                yield flat.reshape(piece, order="F" if fortran else "C")

    def whole() -> Array:
        (array,) = pieces(1, shape)
        return array

    def rows() -> Iterator[Array]:
        return map(np.asarray, whole()) if fortran else pieces(shape[0], shape[1:])

    return LazyArray(shape, dtype, whole, rows)


def _open_npz(path: Path) -> list[NamedArrays]:
    # Opening reads the whole directory, so the arrays share one archive. It closes with the last.
    with _reading(path):
        archive = zipfile.ZipFile(io.BytesIO(read_file(path)) if is_pipe(path) else path)
    names = archive.namelist()
    members = [name for name in names if name.endswith(".npy")]
    if "xl/workbook.xml" in names:
        raise UnreadableFileError(f"{path} is an Excel workbook; save its sheet as CSV")
    if names and not members:
        raise UnreadableFileError(f"{path} is a zip archive with no numpy array in it")
    return [{x[:-4]: partial(_open_member, archive, x, f"'{x[:-4]}' in {path}") for x in members}]


def _open_raw(path: Path, expected: Expected) -> LazyArray:
    data, count = read_file(path), prod(expected.shape)
    for form in (expected, *expected.forms):
        if len(data) == count * form.dtype.itemsize:
            dtype = np.dtype(np.uint8) if form.dtype.kind == "b" else form.dtype
            return LazyArray.of(np.frombuffer(data, dtype).reshape(form.shape))
    size = count * expected.dtype.itemsize
    raise UsageError(f"{path} has {len(data)} bytes, but {expected} takes {size}")


def _open_pb(path: Path) -> SingleArray:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensor = onnx.load_tensor_from_string(bytes(read_file(path)))
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        array = LazyArray.of(onnx.numpy_helper.to_array(tensor))
    except (DecodeError, KeyError, TypeError, ValueError) as error:
        raise UnreadableFileError(f"{path} is not an ONNX tensor: {error}") from None
    numbered = re.fullmatch(r"(?:in|out)put_([0-9]+)", path.stem)
    return SingleArray(lambda _: array, tensor.name, int(numbered[1]) if numbered else None)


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
        array = LazyArray.of(as_array(document, str(path)))
        return SingleArray(lambda _: array)
    return [named_arrays(sample, str(path)) for sample in samples]


_ARRAY_OPENERS: dict[str, Callable[[Path], Contents]] = {
    ".npy": _open_npy,
    ".npz": _open_npz,
    ".pb": _open_pb,
    ".json": _open_json,
}


def named_arrays(values: Mapping[Any, Any], source: str) -> NamedArrays:
    def open_array(name: Any) -> LazyArray:
        return LazyArray.of(as_array(values[name], f"'{name}' in {source}"))

    return {str(name): partial(open_array, name) for name in values}
