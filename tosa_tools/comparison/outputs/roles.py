"""Finds each output's pieces and whether it is a choice, from the ONNX model or the TOSA file."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx

from tosa_tools.comparison.pairing import Pair
from tosa_tools.frontend.output_roles import Roles
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.ir.shuffle import invert
from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.reference.ort.stepping import Stepper
from tosa_tools.runtime.ports import Port
from tosa_tools.spec.types import Array, Shape

_IN_ORDER = ("CAST", "CLAMP", "IDENTITY", "RESCALE", "RESHAPE")
_PROBABILITIES = {"SIGMOID", "Sigmoid", "Softmax"}
_CHOICES = {"ARGMAX", "ArgMax", "ArgMin", "Hardmax", "TopK", "LinearClassifier", "SVMClassifier"}
_MAX_DEPTH = 64


def roles_of_outputs(pair: Pair, inputs: Mapping[str, Array]) -> dict[str, OutputRoles]:
    """Describe each output in ONNX's layout. `inputs` is a sample that gives shapes."""
    if (source := pair.source) is None:
        return {port.name: _tosa_roles(port) for port in pair.files[0].outputs}

    @cache
    def shapes() -> dict[str, Shape]:
        seen: dict[str, Shape] = {}

        def tap(node: onnx.NodeProto, read: Callable[[str], Any], results: list[Any]) -> list[Any]:
            joined = node.input if "Concat" in node.op_type or node.op_type in _CHOICES else ()
            tensors = [*zip(node.output, results, strict=False), *((x, read(x)) for x in joined)]
            seen.update((name, x.shape) for name, x in tensors if isinstance(x, np.ndarray))
            return results

        Stepper(source, pair.folder).run(inputs, list(pair.policies), tap=tap)
        return seen

    roles = Roles(source.graph, (port.name for port in pair.signature.inputs))
    return {
        port.name: roles.of(port.name, port.real_dtype.name, lambda name: shapes()[name])
        for port in pair.signature.outputs
    }


def _tosa_roles(output: Port) -> OutputRoles:
    pieces, values = _tosa_pieces(output.value)
    if pieces is not None and output.encoding.perm:
        pieces = pieces.transpose(invert(output.encoding.perm))
    kinds = [_kinds_behind(value) for value in values]
    probabilities = frozenset(n for n, each in enumerate(kinds) if each & _PROBABILITIES)
    is_choice = output.real_dtype.kind == "b" or all(each & _CHOICES for each in kinds)
    return OutputRoles(pieces, probabilities, is_choice=is_choice)


def _kinds_behind(value: Value) -> set[str]:
    """Return the TOSA and ONNX operators that compute a value, seen through what passes it on."""
    kinds = set[str]()
    while operator := value.producer:
        kinds |= {operator.kind, *(origin.op_type for origin in operator.origins)}
        if not _passes_on(operator):
            break
        value = operator.inputs[0]
    return kinds


def _passes_on(operator: Operator) -> bool:
    """Return whether an operator only changes the shape, the type or the scale of its input."""
    if operator.kind in ("ADD", "MUL", "SUB"):
        nodes = {origin.op_type for origin in operator.origins}
        is_scalar = operator.inputs[1].data is not None and operator.inputs[1].size == 1
        return is_scalar and nodes.isdisjoint({"Add", "Div", "Mul", "Sub"})
    return operator.kind in (*_IN_ORDER, "TRANSPOSE")


def _tosa_pieces(output: Value) -> tuple[Array | None, list[Value]]:
    """Number each element by the input of a Concat that it comes from, and list those inputs."""
    values, found = list[Value](), dict[Value, Array | None]()

    def numbered(value: Value, depth: int) -> Array | None:
        if value not in found:
            found[value] = traced(value, depth) if depth < _MAX_DEPTH else None
        return found[value]

    def new_piece(value: Value) -> Array:
        values.append(value)
        return np.full(value.shape, len(values) - 1)

    def traced(value: Value, depth: int) -> Array | None:
        if (operator := value.producer) is None:
            return None
        if operator.kind == "CONCAT" and any("Concat" in x.op_type for x in operator.origins):
            parts = [(x, numbered(x, depth + 1)) for x in operator.inputs]
            whole = [new_piece(x) if p is None else p for x, p in parts]
            return np.asarray(np.concatenate(whole, operator.attributes["axis"]))
        source = numbered(operator.inputs[0], depth + 1) if _passes_on(operator) else None
        if source is None:
            return None
        if operator.kind == "TRANSPOSE":
            return source.transpose(tuple(operator.attributes["perms"]))
        return source.reshape(value.shape)

    pieces = numbered(output, 0)
    return pieces, [output] if pieces is None else values
