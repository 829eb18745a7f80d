"""Finds what an ONNX graph shows about an output: its pieces, and which of them are choices."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np
import onnx

from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.spec.types import Array, Shape

# These keep the order of their first input's elements.
_IN_ORDER = frozenset(
    {"Cast", "CastLike", "DequantizeLinear", "Flatten", "Identity", "QuantizeLinear", "Reshape"}
    | {"Squeeze", "Unsqueeze", "ZipMap"}
)
_KEEPS_SHAPE = _IN_ORDER - {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}
_JOINED = {"Concat": slice(None), "QLinearConcat": slice(2, None, 3)}  # Which inputs are data.
_MAX_DEPTH = 32
# These give some of their first input's elements, or nearly so.
_PASSES_ON = _IN_ORDER | {
    "Clip", "Compress", "Expand", "Gather", "GatherElements", "GatherND", "GlobalMaxPool",
    "MaxPool", "Pad", "ReduceMax", "ReduceMean", "ReduceMin", "Resize", "Slice", "Split", "Tile",
    "Transpose",
}  # fmt: skip
_GATHERS = frozenset({"ArrayFeatureExtractor", "Gather", "GatherElements", "GatherND"})
_ARITHMETIC = frozenset({"Add", "Div", "Floor", "Mod", "Mul", "OneHot", "Sub"})
_LOGIC = frozenset({"And", "Not", "Or", "Where", "Xor"})
_PROBABILITIES = frozenset(
    {"HardSigmoid", "QLinearSigmoid", "QLinearSoftmax", "Sigmoid", "Softmax"}
)
_SELECTORS = frozenset({"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"})
_COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
_STEPS = _COMPARISONS | {"Binarizer", "Ceil", "Floor", "Round", "Sign"}


class Roles:
    """Follows the nodes from the named inputs, and notes what kind each tensor is."""

    def __init__(self, graph: onnx.GraphProto, inputs: Iterable[str]) -> None:
        self._graph, self._varying = graph, set(inputs)
        self._probabilities, self._selected, self._decided = set[str](), set[str](), set[str]()
        self._steps, self._makers = (
            set[str](),
            {x: node for node in graph.node for x in node.output},
        )
        for node in graph.node:
            self._follow(node)

    def _follow(self, node: onnx.NodeProto) -> None:
        kind, data = node.op_type, [name for name in node.input if name in self._varying]
        has_body = any(attribute.HasField("g") for attribute in node.attribute)
        if kind in ("Shape", "Size") or not (data or has_body):
            return
        self._varying.update(node.output)

        def all_in(names: set[str]) -> bool:
            return names.issuperset(data[:1] if kind in _PASSES_ON else data)

        is_product = kind == "Mul" and len(data) == 2
        moves = kind in _PASSES_ON or kind in _JOINED
        if kind in _PROBABILITIES or ((moves or is_product) and all_in(self._probabilities)):
            self._probabilities.update(node.output)
        if (
            kind in _SELECTORS
            or (kind in _GATHERS and not self._selected.isdisjoint(node.input[1:]))
            or ((moves or kind in _ARITHMETIC) and all_in(self._selected))
        ):
            self._selected.update(node.output)
        elif kind.endswith("Classifier"):
            self._selected.update(node.output[:1])
            self._probabilities.update(node.output[1:])
        elif kind == "MaxPool":
            self._selected.update(node.output[1:])
        if kind in _COMPARISONS or kind in _LOGIC or (moves and all_in(self._decided)):
            self._decided.update(node.output)
        if kind in _STEPS or ((moves or kind in _ARITHMETIC | _LOGIC) and all_in(self._steps)):
            self._steps.update(node.output)

    def of(self, output: str, dtype: str, shape_of: Callable[[str], Shape]) -> OutputRoles:
        """Describe an output of this numpy type. Only a Concat or a label needs `shape_of`."""
        pieces, names = _pieces(self._graph, output, shape_of)
        # A float that is 0 or 1 is a step function, and is measured like any other function.
        is_decided = dtype == "bool" or (output in self._decided and "float" not in dtype)
        return OutputRoles(
            pieces,
            frozenset(n for n, name in enumerate(names) if name in self._probabilities),
            frozenset(n for n, name in enumerate(names) if name not in self._varying),
            is_decided or output in self._selected,
            frozenset(n for n, name in enumerate(names) if name in self._steps),
            (0, 1) if is_decided else self._classes(output, shape_of),
            self._class_axis(output),
        )

    def _source(self, name: str, through: frozenset[str]) -> tuple[str, onnx.NodeProto | None]:
        while (node := self._makers.get(name)) and node.op_type in through:
            name = node.input[0]
        return name, node

    def _classes(self, output: str, shape_of: Callable[[str], Shape]) -> tuple[int, ...]:
        """List the values of an output that is the winning class, or a table's entry for that."""
        name, node = self._source(output, _IN_ORDER)
        if node is None or name != node.output[0]:
            return ()
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type.endswith("Classifier"):
            listed = (x for key, x in attributes.items() if key.startswith("classlabels_int"))
            return next((tuple(each.ints) for each in listed), ())
        if node.op_type in ("ArgMax", "ArgMin"):
            with suppress(KeyError, IndexError):
                axis = attributes["axis"].i if "axis" in attributes else 0
                return tuple(range(shape_of(node.input[0])[axis]))
        if node.op_type in _GATHERS and self._classes(node.input[1], shape_of):
            tables = (x for x in self._graph.initializer if x.name == node.input[0])
            for table in (x for x in tables if len(x.dims) == 1 and not x.external_data):
                if (entries := onnx.numpy_helper.to_array(table)).dtype.kind in "iu":
                    return tuple(dict.fromkeys(entries.tolist()))
        return ()

    def _class_axis(self, output: str) -> int | None:
        name, node = self._source(output, _KEEPS_SHAPE)
        if node and node.op_type.endswith("Softmax"):
            return next((int(x.i) for x in node.attribute if x.name == "axis"), -1)
        is_scores = node and node.op_type.endswith("Classifier") and name != node.output[0]
        return -1 if is_scores else None


def _pieces(
    graph: onnx.GraphProto, output: str, shape_of: Callable[[str], Shape]
) -> tuple[Array | None, Sequence[str]]:
    """Number each element by the input of a Concat that it comes from, and name those inputs.

    The Concat is seen through reshapes, transposes and changes of type.
    """
    producers = {name: node for node in graph.node for name in node.output[:1] if node.input}
    names, found = list[str](), dict[str, Array]()

    def is_joined(name: str, depth: int) -> bool:
        if (node := producers.get(name)) is None or depth > _MAX_DEPTH:
            return False
        passes_on = node.op_type in _IN_ORDER or node.op_type == "Transpose"
        return node.op_type in _JOINED or (passes_on and is_joined(node.input[0], depth + 1))

    def numbered(name: str, depth: int) -> Array:
        if name not in found:
            if (parts := joined(name, depth)) is None:
                parts = np.full(shape_of(name), len(names))
                names.append(name)
            found[name] = parts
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

    pieces = joined(output, 0)
    return pieces, [output] if pieces is None else names
