"""Asks onnx and onnxruntime about single nodes that we cannot lower."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported
from tosa_tools.frontend.functions import type_proto
from tosa_tools.frontend.loading import numpy_dtype
from tosa_tools.frontend.protos import domain_of, find_schema, subgraphs
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.ir.graph import Value

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def fold(
    node: NodeProto, known: Mapping[str, Tensor], opsets: Mapping[str, int]
) -> list[Tensor | None] | None:
    """The results of a node whose inputs are all constants, if onnxruntime can compute them."""
    if node.op_type.startswith(_RANDOM) or any(x.data is None for x in known.values()):
        return None
    if list(subgraphs(node)):  # Its nodes fold one by one, and a whole Loop might never end.
        return None
    import onnxruntime

    names = [name for name in node.output if name]
    weights = [numpy_helper.from_array(x.known(name), name) for name, x in known.items()]
    graph = helper.make_graph(
        [node], "fold", [], [*map(helper.make_empty_tensor_value_info, names)]
    )
    graph.initializer.extend(weights)
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        results = dict(zip(names, session.run(names, {}), strict=True))
    except Exception:  # onnxruntime's errors share no base class; the node is then refused.
        return None
    if not all(isinstance(result, np.ndarray) for result in results.values()):
        return None
    return [t.constant(results[name]) if name else None for name in node.output]


def stand_ins(node: NodeProto, known: Mapping[str, Tensor], opset: int) -> dict[str, Tensor]:
    """Tensors like a refused node's outputs, so that the nodes after it can be checked too."""
    schema = find_schema(domain_of(node.domain), node.op_type, opset)
    if schema is None:
        return {}
    try:
        types = {name: type_proto(x) for name, x in known.items()}
        data = {
            name: numpy_helper.from_array(x.data, name)
            for name, x in known.items()
            if x.data is not None and x.size <= 64
        }
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}
    found = {name: stand_in(about) for name, about in inferred.items()}
    return {name: x for name, x in found.items() if x is not None}


def stand_in(about: onnx.TypeProto) -> Tensor | None:
    shape: Sequence[int] = [dim.dim_value for dim in about.tensor_type.shape.dim]
    if not about.tensor_type.HasField("shape") or min(shape, default=1) < 1:
        return None
    try:
        dtype = numpy_dtype(about.tensor_type.elem_type or onnx.TensorProto.STRING)
        return t.wrap(Value(t.storage_type(dtype), tuple(shape)), dtype)
    except Unsupported:
        return None
