"""Decides which weights stay in their stored size, and carries them to the nodes that use them."""

from collections.abc import Callable, Sequence
from functools import partial

import onnx

from tosa_tools.frontend import protos
from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.containers import Item, only_tensors
from tosa_tools.frontend.node import LoweringOptions
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.weights import Load, StoredWeights
from tosa_tools.ir.graph import Value

Lower = Callable[[Sequence[Item | None]], list[Item | None]]

_ROUNDING = ("QuantizeLinear", "QLinear", "QGemm")
# Exporters put these between a weight and the node that uses it.
_CARRYING = frozenset(
    {"Add", "Div", "Mul", "Sub"}
    | {"Concat", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
)


def storage_for(model: onnx.ModelProto, options: LoweringOptions) -> t.Storage:
    """Choose the storage. Operators that the quantiser will make integer need constant weights."""
    if options.for_integers:
        return t.Storage.NONE
    inputs = {about.name for about in model.graph.input}
    inputs -= {tensor.name for tensor in model.graph.initializer}
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in protos.nested_nodes(nodes):
        reads_integers = node.op_type == "DequantizeLinear" and inputs.intersection(node.input[:1])
        if reads_integers or node.op_type.startswith(_ROUNDING):
            return t.Storage.BLOCKED
    return t.Storage.ALL


def carries_weights(op_type: str, inputs: Sequence[Item | None]) -> bool:
    """Return whether a node only rearranges or scales stored weights, so that it need not fold."""
    kept = sum(x.size for x in inputs if isinstance(x, StoredWeights))
    if not kept or op_type not in _CARRYING:
        return False
    tensors = [x for x in inputs if isinstance(x, Tensor) and x.source is None]
    return len(tensors) == len(inputs) and sum(x.size for x in tensors) < 1.5 * kept


def carry_weights(lower: Lower, inputs: Sequence[Item | None]) -> list[Item | None]:
    """Return a node's results as stored weights. It is lowered when another node reads them."""

    def results(replace: Callable[[StoredWeights], Tensor]) -> list[Tensor]:
        given = [replace(x) if isinstance(x, StoredWeights) else x for x in inputs]
        return only_tensors([x for x in lower(given) if x is not None], "its result")

    def formula(index: int, load: Load) -> Tensor:
        return results(lambda x: x.formula(load))[index]

    examples = t.dry_run(
        lambda: results(lambda x: t.wrap(Value(t.storage_type(x.dtype), x.shape), x.dtype))
    )
    kept = sum(x.size for x in inputs if isinstance(x, StoredWeights))
    if 4 * sum(x.size for x in examples) < kept:  # So little of it is smaller when folded.
        return lower(inputs)
    return [
        StoredWeights(x.dtype, x.shape, partial(formula, index), by_rows=False)
        for index, x in enumerate(examples)
    ]
