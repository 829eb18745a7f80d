"""Estimates the work that a node stands for, so that the budget can refuse it beforehand."""

from collections.abc import Iterable, Mapping

import numpy as np
from onnx import FunctionProto, NodeProto

from tosa_tools.frontend import inference, protos
from tosa_tools.frontend.tensors import Tensor, check_folded
from tosa_tools.ir.budget import budget
from tosa_tools.spec.types import Array

FunctionKey = tuple[str, str, str]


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


def check_results(node: NodeProto, known: Mapping[str, Tensor], opsets: Mapping[str, int]) -> None:
    """Refuse a node of constants whose result would be too large, before it is folded."""
    opset = opsets.get(protos.domain_of(node.domain), 0)
    for shape, dtype in inference.result_types(node, known, opset).values():
        check_folded(shape, dtype.itemsize)


def count_reading(results: Iterable[object], inputs: Iterable[object]) -> None:
    """Count the elements that a node has read, unless its constant results are only views."""
    read = arrays(inputs)
    if any(not any(np.may_share_memory(x, y) for y in read) for x in arrays(results)):
        budget().count_terms(sum(x.size for x in read))


def arrays(items: Iterable[object]) -> list[Array]:
    return [x.data for x in items if isinstance(x, Tensor) and x.data is not None]
