"""Folds a constant node that has no lowering, by running it in onnxruntime."""

from collections.abc import Mapping

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.estimates import check_results
from tosa_tools.frontend.protos import subgraphs
from tosa_tools.frontend.tensors import Tensor

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def fold(
    node: NodeProto, known: Mapping[str, Tensor], opsets: Mapping[str, int]
) -> list[Tensor | None] | None:
    """Return the results of a node whose inputs are all constants, or None if it cannot fold."""
    if node.op_type.startswith(_RANDOM) or any(x.data is None for x in known.values()):
        return None
    if list(subgraphs(node)):  # Its nodes fold one by one, and a whole Loop might never end.
        return None
    check_results(node, known, opsets)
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
