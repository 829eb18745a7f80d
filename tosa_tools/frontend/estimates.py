"""Estimates the work that a node stands for, so that the budget can refuse it beforehand."""

from collections.abc import Iterable, Mapping, Sequence
from math import prod

import numpy as np
from onnx import FunctionProto, NodeProto

from tosa_tools.frontend import inference, protos
from tosa_tools.frontend.tensors import Tensor, check_folded
from tosa_tools.ir.budget import budget
from tosa_tools.spec.types import Array

FunctionKey = tuple[str, str, str]

# The size of their results is not bounded by that of their inputs.
_SIZED_BY_VALUES = frozenset(
    {"AffineGrid", "CenterCropPad", "Col2Im", "ConvTranspose", "DFT", "MaxUnpool", "OneHot", "Pad"}
    | {"BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"}
    | {"Range", "Resize", "Tile", "Upsample"}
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


def check_results(node: NodeProto, known: Mapping[str, Tensor], opset: int) -> None:
    """Refuse a node of constants whose result would be too large, before it is folded."""
    could_be_large = prod(known[name].size for name in node.input if name in known) > _SMALL
    if node.op_type == "Expand" or not (could_be_large or node.op_type in _SIZED_BY_VALUES):
        return  # An Expand only repeats elements that are stored once.
    for shape, dtype in inference.result_types(node, known, opset).values():
        check_folded(shape, dtype.itemsize)


def count_folding(results: Sequence[object], inputs: Sequence[object]) -> None:
    """Count the constants that a node has made, and the elements that it has read for them."""
    made = _arrays(results)
    budget().check_constant(max((x.nbytes for x in made), default=0), is_repeated=True)
    size = new_bytes(results, inputs)
    budget().fold(size, sum(x.size for x in _arrays(inputs)) if size else 0)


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
