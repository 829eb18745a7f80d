"""Finds and reads the tensors that an ONNX model keeps in other files."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import Message

from tosa_tools.spec.types import Array
from tosa_tools.support.errors import UnreadableFileError
from tosa_tools.support.files import PathLike

# Each mapping holds a file descriptor, and macOS allows a process 256 by default.
MAP_FROM_BYTES = 32 << 20


def _locations(message: Message) -> Iterator[onnx.StringStringEntryProto]:
    if isinstance(message, onnx.TensorProto):
        entries = (entry for entry in message.external_data if entry.key == "location")
        # A damaged name is reported when its tensor is read.
        yield from (x for x in entries if isinstance(x.value, str) and "\0" not in x.value)
        return
    for field, value in message.ListFields():
        for item in (
            ([value] if isinstance(value, Message) else value) if field.message_type else ()
        ):
            yield from _locations(item)


def external_files(model: onnx.ModelProto, path: PathLike) -> set[Path]:
    """Return the files that hold the tensors of the model at `path`."""
    return {Path(path).parent / entry.value for entry in _locations(model)}


def locate_external_data(model: onnx.ModelProto, path: PathLike) -> Path:
    """Return the folder that holds a model's external data, and make its locations fit that.

    In the Hugging Face cache, the model and its data are links into one other folder.
    """
    folder, real = Path(path).absolute().parent, Path(os.path.realpath(path)).parent
    if not os.path.islink(path):
        return folder
    entries = list(_locations(model))
    named = [Path(os.path.normpath(folder / entry.value)) for entry in entries]
    targets = [Path(os.path.realpath(each)) for each in named]
    is_inside = all(each.is_relative_to(os.path.normpath(folder)) for each in named)
    if not (is_inside and all(each.parent == real for each in targets)):
        return folder
    for entry, target in zip(entries, targets, strict=True):
        entry.value = target.name
    return real


def read_external(tensor: onnx.TensorProto, folder: Path | None, whole: int) -> Array:
    """Return a tensor's stored bytes. `whole` is their number if its elements are not packed."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    about = f"tensor '{tensor.name}' keeps its data in '{location}'"
    if folder is None:
        raise UnreadableFileError(f"{about}; give the model's path, so that it can be found")
    path = (folder / location).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise UnreadableFileError(f"{about}, which is outside the model's folder")
    if not path.is_file():
        raise UnreadableFileError(f"{about}, which is missing")
    offset, size = int(entries.get("offset", 0)), path.stat().st_size
    length = int(entries.get("length", min(whole, size - offset)))
    if min(offset, length) < 0 or offset + length > size:
        raise UnreadableFileError(f"{about}, which is too short")
    try:
        if length < MAP_FROM_BYTES:
            return np.fromfile(path, np.uint8, length, offset=offset)
        return np.frombuffer(np.memmap(path, np.uint8, "r", offset, (length,)), np.uint8)
    except OSError as error:
        raise UnreadableFileError(f"{about}, which cannot be read: {error.strerror}") from None
