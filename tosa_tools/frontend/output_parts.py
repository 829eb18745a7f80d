"""Finds the parts of an ONNX output that joins tensors, such as a detector's boxes and scores."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count

import numpy as np
import onnx

from tosa_tools.spec.types import Array, Shape

# These keep the order of their first input's elements.
_IN_ORDER = frozenset(
    {"Cast", "CastLike", "DequantizeLinear", "Flatten", "Identity", "QuantizeLinear", "Reshape"}
    | {"Squeeze", "Unsqueeze"}
)
_JOINED = {"Concat": slice(None), "QLinearConcat": slice(2, None, 3)}  # Which inputs are data.
_MAX_DEPTH = 32


def output_parts(
    graph: onnx.GraphProto, output: str, shape_of: Callable[[str], Shape]
) -> Array | None:
    """Number each element of an output by the input of a Concat that it comes from.

    The Concat is seen through reshapes, transposes and changes of type. Return None if there is
    none. `shape_of` is asked only for the tensors on the way, and only if there is one.
    """
    producers = {name: node for node in graph.node for name in node.output[:1] if node.input}
    numbers, found = count(), dict[str, Array]()

    def is_joined(name: str, depth: int) -> bool:
        if (node := producers.get(name)) is None or depth > _MAX_DEPTH:
            return False
        passes_on = node.op_type in _IN_ORDER or node.op_type == "Transpose"
        return node.op_type in _JOINED or (passes_on and is_joined(node.input[0], depth + 1))

    def numbered(name: str, depth: int) -> Array:
        if name not in found:
            parts = joined(name, depth)
            found[name] = np.full(shape_of(name), next(numbers)) if parts is None else parts
        return found[name]

    def joined(name: str, depth: int) -> Array | None:
        # A conversion that starts at this tensor, or keeps a window of it, does not hold its parts.
        with suppress(KeyError):
            if is_joined(name, depth) and (parts := traced(name, depth)).shape == shape_of(name):
                return parts
        return None

    def traced(name: str, depth: int) -> Array:
        node = producers[name]
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type in _JOINED:
            parts = [numbered(x, depth + 1) for x in node.input[_JOINED[node.op_type]]]
            axis = attributes["axis"].i if "axis" in attributes else 1
            return np.concatenate([part for part in parts if part.size] or parts, axis)
        source = numbered(node.input[0], depth + 1)
        if node.op_type == "Transpose":
            return source.transpose(attributes["perm"].ints if "perm" in attributes else None)
        return source.reshape(shape_of(name))

    return joined(output, 0)
