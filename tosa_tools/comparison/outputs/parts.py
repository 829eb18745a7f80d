"""Finds the parts of each output that joins tensors, since the worst part gives its SNR."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import onnx

from tosa_tools.comparison.pairing import Pair
from tosa_tools.comparison.runners.ort.stepping import Stepper
from tosa_tools.frontend.output_parts import output_parts
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.shuffle import invert
from tosa_tools.spec.types import Array, Shape

_IN_ORDER = ("CAST", "CLAMP", "IDENTITY", "RESCALE", "RESHAPE")
_MAX_DEPTH = 64


def parts_of_outputs(pair: Pair, inputs: Mapping[str, Array]) -> dict[str, Array | None]:
    """Number the elements of each output by their part. `inputs` is a sample that gives shapes."""
    if (source := pair.source) is None:
        found = {}
        for binding in pair.files[0][0].outputs:
            parts, perm = _tosa_parts(binding.value), binding.port.perm
            found[binding.name] = (
                parts.transpose(invert(perm)) if perm and parts is not None else parts
            )
        return found

    @cache
    def shapes() -> dict[str, Shape]:
        seen: dict[str, Shape] = {}

        def tap(node: onnx.NodeProto, read: Callable[[str], Any], results: list[Any]) -> list[Any]:
            joined = node.input if "Concat" in node.op_type else ()
            tensors = [*zip(node.output, results, strict=False), *((x, read(x)) for x in joined)]
            seen.update((name, x.shape) for name, x in tensors if isinstance(x, np.ndarray))
            return results

        Stepper(source, pair.folder).run(inputs, list(pair.policies), tap=tap)
        return seen

    return {name: output_parts(source.graph, name, lambda x: shapes()[x]) for name in pair.policies}


def _passes_on(operator: Operator) -> bool:
    """Return whether an operator only changes the shape, the type or the scale of its input."""
    if operator.kind in ("ADD", "MUL", "SUB"):
        nodes = {origin.op_type for origin in operator.origins}
        is_scalar = operator.inputs[1].data is not None and operator.inputs[1].size == 1
        return is_scalar and nodes.isdisjoint({"Add", "Div", "Mul", "Sub"})
    return operator.kind in (*_IN_ORDER, "TRANSPOSE")


def _tosa_parts(output: Value) -> Array | None:
    numbers, found = count(), dict[Value, Array | None]()

    def numbered(value: Value, depth: int) -> Array | None:
        if value not in found:
            found[value] = traced(value, depth) if depth < _MAX_DEPTH else None
        return found[value]

    def traced(value: Value, depth: int) -> Array | None:
        if (operator := value.producer) is None:
            return None
        if operator.kind == "CONCAT" and any("Concat" in x.op_type for x in operator.origins):
            parts = [(x, numbered(x, depth + 1)) for x in operator.inputs]
            whole = [np.full(x.shape, next(numbers)) if p is None else p for x, p in parts]
            return np.asarray(np.concatenate(whole, operator.attributes["axis"]))
        source = numbered(operator.inputs[0], depth + 1) if _passes_on(operator) else None
        if source is None:
            return None
        if operator.kind == "TRANSPOSE":
            return source.transpose(tuple(operator.attributes["perms"]))
        return source.reshape(value.shape)

    return numbered(output, 0)
