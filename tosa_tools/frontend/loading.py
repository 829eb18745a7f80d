"""Reads an ONNX file and its tensors, guarding against damage and unsafe external-data paths."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from tosa_tools.errors import UnreadableFileError
from tosa_tools.files import PathLike, identify, read_file
from tosa_tools.spec.types import Array


def load_onnx(path: PathLike) -> onnx.ModelProto:
    """Parse and check an ONNX file. External data stays on disk until `read_tensor` maps it."""
    data = read_file(path)
    if (kind := identify(data)) not in (None, "an ONNX model"):
        raise UnreadableFileError(f"{path} is not an ONNX model: it is {kind}")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(memoryview(data))
    except (DecodeError, UnicodeDecodeError):
        cause = "is cut short or damaged" if kind else "is not an ONNX model, or is damaged"
        raise UnreadableFileError(f"{path} {cause}") from None
    if not model.HasField("graph") or not model.opset_import:
        raise UnreadableFileError(f"{path} is cut short or damaged: it lacks a graph or an opset")
    _check_names(model.graph, path)
    return model


def _check_names(graph: onnx.GraphProto, path: PathLike) -> None:
    # protobuf hands back bytes where a string is not UTF-8.
    names: list[object] = [item.name for item in (*graph.input, *graph.output)]
    names += [tensor.name for tensor in graph.initializer]
    for node in graph.node:
        names += [node.name, node.op_type, node.domain, *node.input, *node.output]
        for attribute in node.attribute:
            names.append(attribute.name)
            if attribute.HasField("g"):
                _check_names(attribute.g, path)
    if not all(isinstance(name, str) for name in names):
        raise UnreadableFileError(f"{path} is damaged: a name in it is not UTF-8 text")


def numpy_dtype(code: int) -> np.dtype[Any]:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise UnreadableFileError(f"{code} is not one of ONNX's element types") from None


def read_tensor(tensor: onnx.TensorProto, folder: Path | None) -> Array:
    """Return a tensor's data as an array, memory-mapped if it is external.

    `folder` holds the model file. It is None for a model that exists only in memory.
    """
    try:
        dtype = numpy_dtype(tensor.data_type)
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a dimension is negative")
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        stored = _map_external(tensor, folder)
        if stored.size == prod(tensor.dims) * dtype.itemsize:
            return stored.view(dtype).reshape(tuple(tensor.dims))
        packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type)
        packed.raw_data = stored.tobytes()  # Types of less than a byte need unpacking.
        return numpy_helper.to_array(packed)
    except (ValueError, TypeError, OverflowError, MemoryError) as error:
        raise UnreadableFileError(f"tensor '{tensor.name}' is damaged: {error}") from None


def read_sparse_tensor(sparse: onnx.SparseTensorProto, folder: Path | None) -> Array:
    values, indices = read_tensor(sparse.values, folder), read_tensor(sparse.indices, folder)
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (ValueError, IndexError, MemoryError) as error:
        raise UnreadableFileError(f"tensor '{sparse.values.name}' is damaged: {error}") from None
    return dense


def _map_external(tensor: onnx.TensorProto, folder: Path | None) -> Array:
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
    whole = prod(tensor.dims) * numpy_dtype(tensor.data_type).itemsize
    length = int(entries.get("length", min(whole, size - offset)))
    if min(offset, length) < 0 or offset + length > size:
        raise UnreadableFileError(f"{about}, which is too short")
    try:
        mapped = np.memmap(path, np.uint8, "r", offset, (length,)) if length else b""
    except OSError as error:
        raise UnreadableFileError(f"{about}, which cannot be read: {error.strerror}") from None
    return np.frombuffer(mapped, np.uint8)
