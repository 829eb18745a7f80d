"""Reads an ONNX file and its tensors, and guards against damage."""

import textwrap
import warnings
from collections.abc import Iterable, Iterator
from math import prod
from mmap import mmap
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from onnx.serialization import registry

from tosa_tools.frontend.reading.external_data import read_external
from tosa_tools.frontend.reading.large_weights import parse_without_weights
from tosa_tools.ir.budget import check_allocation
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import UnreadableFileError
from tosa_tools.support.files import Buffer, PathLike, identify, read_file

_TEXT_ERRORS = (
    json_format.Error,
    text_format.Error,
    onnx.parser.ParseError,
    ValueError,
    RuntimeError,
    IndexError,
    DecodeError,
)


def load_onnx(path: PathLike, *, with_weights: bool = True) -> onnx.ModelProto:
    """Parse and check an ONNX file. External data stays on disk until `read_tensor` needs it.

    Unless `with_weights`, the weights of a large file may stay there too.
    """
    data = read_file(path)
    kind, form = identify(data), registry.get_format_from_file_extension(Path(path).suffix.lower())
    if form not in (None, "protobuf") and kind in (None, "text"):
        model = _parse_text(data, form, path)
    elif kind in (None, "an ONNX model"):
        model = onnx.ModelProto()
        try:
            if with_weights or not _can_be_its_own_external_data(path, data):
                model.ParseFromString(memoryview(data))
            else:
                parse_without_weights(model, memoryview(data), Path(path).name)
        except (DecodeError, UnicodeDecodeError):
            cause = "is cut short or damaged" if kind else "is not an ONNX model, or is damaged"
            raise UnreadableFileError(f"{path} {cause}") from None
    else:
        raise UnreadableFileError(f"{path} is not an ONNX model: it is {kind}")
    if not model.HasField("graph") or not model.opset_import:
        raise UnreadableFileError(f"{path} is cut short or damaged: it lacks a graph or an opset")
    # protobuf hands back bytes where a string is not UTF-8.
    if not all(isinstance(name, str) for name in _model_names(model)):
        raise UnreadableFileError(f"{path} is damaged: a name in it is not UTF-8 text")
    return model


def _can_be_its_own_external_data(path: PathLike, data: Buffer) -> bool:
    """Only a large, regular file is mapped. A link may lead out of the model's folder."""
    return isinstance(data, mmap) and not Path(path).is_symlink() and Path(path).name.isprintable()


def _parse_text(data: Buffer, form: str, path: PathLike) -> onnx.ModelProto:
    """Parse one of the text forms that `onnx.save` picks by a file's suffix."""
    try:
        text = str(data, "utf-8-sig")
        with warnings.catch_warnings(action="ignore"):  # ONNX calls its own syntax experimental.
            return onnx.load_model_from_string(text, form)
    except _TEXT_ERRORS as error:
        cause = textwrap.shorten(str(error), 200)
        raise UnreadableFileError(f"{path} is not an ONNX model in {form} form: {cause}") from None


def _model_names(model: onnx.ModelProto) -> Iterator[object]:
    yield from (opset.domain for opset in model.opset_import)
    yield from _graph_names(model.graph)
    for function in model.functions:
        yield from (function.name, function.domain, *function.input, *function.output)
        yield from (opset.domain for opset in function.opset_import)
        yield from _node_names(function.node)


def _graph_names(graph: onnx.GraphProto) -> Iterator[object]:
    yield from (item.name for item in (*graph.input, *graph.output, *graph.initializer))
    yield from _node_names(graph.node)


def _node_names(nodes: Iterable[onnx.NodeProto]) -> Iterator[object]:
    for node in nodes:
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        for attribute in node.attribute:
            yield from (attribute.name, attribute.ref_attr_name)
            if attribute.HasField("g"):
                yield from _graph_names(attribute.g)


def numpy_dtype(code: int) -> np.dtype[Any]:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise UnreadableFileError(f"{code} is not one of ONNX's element types") from None


def read_tensor(tensor: onnx.TensorProto, folder: Path | None) -> Array:
    """Return a tensor's data as an array, memory-mapped if it is external and large.

    `folder` holds the model file. It is None for a model that exists only in memory.
    """
    try:
        dtype = numpy_dtype(tensor.data_type)
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a dimension is negative")
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        stored = read_external(tensor, folder, whole := prod(tensor.dims) * dtype.itemsize)
        if stored.size == whole:
            return stored.view(dtype).reshape(tuple(tensor.dims))
        packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type)
        packed.raw_data = stored.tobytes()  # Types of less than a byte need unpacking.
        return numpy_helper.to_array(packed)
    except (ValueError, TypeError, OverflowError, MemoryError) as error:
        raise UnreadableFileError(f"tensor '{tensor.name}' is damaged: {error}") from None


def read_sparse_tensor(sparse: onnx.SparseTensorProto, folder: Path | None) -> Array:
    values, indices = read_tensor(sparse.values, folder), read_tensor(sparse.indices, folder)
    check_allocation(sparse.dims, values.itemsize)
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (ValueError, IndexError, MemoryError) as error:
        raise UnreadableFileError(f"tensor '{sparse.values.name}' is damaged: {error}") from None
    return dense
