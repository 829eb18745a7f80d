"""Estimates the work that a node stands for, so that the budget can refuse it beforehand."""

from collections.abc import Iterable, Mapping
from math import prod

import numpy as np
from onnx import FunctionProto, NodeProto

from tosa_tools.frontend import inference, protos
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.spec.types import Array

FunctionKey = tuple[str, str, str]

# The size of their results is not bounded by that of their inputs.
_SIZED_BY_VALUES = frozenset(
    {
        "AffineGrid",
        "BlackmanWindow",
        "CenterCropPad",
        "Col2Im",
        "ConvTranspose",
        "DFT",
        "HammingWindow",
    }
    | {
        "HannWindow",
        "MaxUnpool",
        "MelWeightMatrix",
        "OneHot",
        "Pad",
        "Range",
        "Resize",
        "Tile",
        "Upsample",
    }
)
_SMALL = 1 << 20  # Elements.


def function_key(node: NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


class FunctionSizes:
    """Counts the nodes that a call expands to. A loop's body counts once."""

    def __init__(self, functions: Mapping[FunctionKey, FunctionProto], most_depth: int) -> None:
        self._functions, self._most_depth = functions, most_depth
        self._sizes: dict[FunctionKey, int] = {}

    def of(self, key: FunctionKey, depth: int = 0) -> int:
        if key not in self._sizes and key in self._functions and depth <= self._most_depth:
            self._sizes[key], function = 0, self._functions[key]
            live, _ = protos.live_nodes(function.node, function.output)
            calls = map(function_key, protos.nested_nodes(live))
            self._sizes[key] = sum(1 + self.of(each, depth + 1) for each in calls)
        return self._sizes.get(key, 0)


def folded_size(node: NodeProto, known: Mapping[str, Tensor], opset: int) -> int:
    """Return the bytes of a constant node's largest result, or 0 if it is small or not known."""
    could_be_large = prod(known[name].size for name in node.input if name in known) > _SMALL
    if node.op_type == "Expand" or not (could_be_large or node.op_type in _SIZED_BY_VALUES):
        return 0  # An Expand only repeats elements that are stored once.
    results = inference.placeholders(node, known, opset).values()
    return max((x.size * x.dtype.itemsize for x in results), default=0)


def new_bytes(results: Iterable[object], inputs: Iterable[object]) -> int:
    """Return the memory that a node's constant results take, beyond that of its inputs."""
    given = _arrays(inputs)
    fresh = (x for x in _arrays(results) if not any(np.may_share_memory(x, y) for y in given))
    return sum(map(held_bytes, fresh))


def held_bytes(data: Array) -> int:
    return data.itemsize * prod(
        size for size, step in zip(data.shape, data.strides, strict=True) if step
    )


def _arrays(items: Iterable[object]) -> list[Array]:
    return [x.data for x in items if isinstance(x, Tensor) and x.data is not None]
