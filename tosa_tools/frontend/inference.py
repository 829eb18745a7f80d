"""Runs ONNX's own type and shape inference on a single node."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported
from tosa_tools.frontend.functions import type_proto
from tosa_tools.frontend.protos import domain_of, find_schema
from tosa_tools.frontend.reading.loading import numpy_dtype
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.graph import Value
from tosa_tools.spec.types import Shape

_INFERENCE_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)


def _infer(node: NodeProto, known: Mapping[str, Tensor], opset: int) -> dict[str, onnx.TypeProto]:
    schema = find_schema(domain_of(node.domain), node.op_type, opset)
    if schema is None or not known.keys() >= set(filter(None, node.input)):
        return {}
    types = {name: type_proto(x) for name, x in known.items()}
    data = {
        name: numpy_helper.from_array(x.data, name)
        for name, x in known.items()
        if x.data is not None and x.size <= 64
    }
    return onnx.shape_inference.infer_node_outputs(schema, node, types, data)


def inference_error(node: NodeProto, known: Mapping[str, Tensor], opset: int) -> str | None:
    """Return what ONNX finds wrong with a node that has these inputs, if anything."""
    try:
        _infer(node, known, opset)
    except _INFERENCE_ERRORS as error:
        return " ".join(str(error).split())
    return None


def result_types(
    node: NodeProto, known: Mapping[str, Tensor], opset: int
) -> dict[str, tuple[Shape, np.dtype[Any]]]:
    """Return the shape and type of each output for which ONNX can tell both, unless it is empty."""
    try:
        inferred = _infer(node, known, opset)
    except _INFERENCE_ERRORS:
        return {}
    found = {}
    for name, about in inferred.items():
        tensor = about.tensor_type
        shape = tuple(dim.dim_value for dim in tensor.shape.dim)
        if tensor.elem_type and tensor.HasField("shape") and min(shape, default=1) > 0:
            found[name] = shape, numpy_dtype(tensor.elem_type)
    return found


def placeholders(node: NodeProto, known: Mapping[str, Tensor], opset: int) -> dict[str, Tensor]:
    """Return tensors with the types and shapes of an unsupported node's outputs.

    They let the walker go on and check the later nodes too.
    """
    found = {}
    for name, (shape, dtype) in result_types(node, known, opset).items():
        with suppress(Unsupported):
            found[name] = t.wrap(Value(t.storage_type(dtype), shape), dtype)
    return found
