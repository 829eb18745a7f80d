"""Runs the ONNX model of a comparison."""

from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tosa_tools.reference.onnx_graphs import domain_of, needed_for, reads, subgraphs, walk
from tosa_tools.reference.ort.products import WEIGHTS
from tosa_tools.reference.ort.rewrites import REWRITES
from tosa_tools.reference.ort.runtime import NodeCall, OrtError, Session
from tosa_tools.reference.ort.stepping import Observer, Stepper
from tosa_tools.reference.ort.windows import holds_minus_infinity
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import NoReferenceError

# Running a model whole copies its weights several times, and node by node only one node's.
_MOST_WHOLE_WEIGHTS = 1 << 24


class OnnxRunner:
    """Computes any tensors of the main graph, running only the nodes that they depend on.

    onnxruntime runs the model whole, unless a node needs a workaround or the weights are large.
    Then it runs node by node.
    """

    def __init__(self, model: onnx.ModelProto, folder: Path | None, outputs: Sequence[str]) -> None:
        self._model, self._folder = model, folder
        self._outputs = list(dict.fromkeys(outputs))
        self._stepper = Stepper(model, folder)
        self._needed = needed_for(model.graph.node, self._outputs)
        self.nodes = list(walk([*self._needed, *(n for f in model.functions for n in f.node)]))
        self.tensors_read = set(self._outputs).union(*map(reads, self._needed))
        # Without a folder, onnxruntime would look for external data in the working directory.
        lacks_folder = folder is None and any(t.external_data for t in model.graph.initializer)
        # A max pool's input must be checked for -inf, which is possible only in the main graph.
        self._pooled = [node.input[0] for node in self._needed if _is_max_pool(node)]
        has_nested_pool = sum(map(_is_max_pool, self.nodes)) > len(self._pooled)
        self._is_trusted = not (
            lacks_folder
            or has_nested_pool
            or _is_large(model.graph)
            or any(map(_needs_rewrite, self.nodes))
        )
        self._asked = list(dict.fromkeys(self._outputs + self._pooled))
        self._session: Session | None = None

    def run(
        self, inputs: Mapping[str, Array], observer: Observer | None = None
    ) -> dict[str, Array]:
        feeds = {name: array for name, array in inputs.items() if name in self.tensors_read}
        try:
            results = None if observer else self._run_whole(feeds)
            results = results or self._stepper.run(feeds, self._outputs, observer)
        except NoReferenceError as error:
            raise NoReferenceError(f"there is no trustworthy reference for {error}") from None
        for name, result in zip(self._outputs, results, strict=True):
            if not isinstance(result, np.ndarray) or result.dtype.kind in "OUSc":
                raise NoReferenceError(f"ONNX output '{name}' is not a tensor of real numbers")
        return dict(zip(self._outputs, results, strict=True))

    def _run_whole(self, feeds: Mapping[str, Array]) -> list[Any] | None:
        if not self._is_trusted:
            return None
        try:
            self._session = self._session or Session(self._trimmed(feeds), self._folder)
            results = dict(zip(self._asked, self._session.run(feeds), strict=True))
        except OrtError:
            # Running node by node either avoids the cause or names the node.
            self._is_trusted, self._session = False, None
            return None
        if any(holds_minus_infinity(results[name]) for name in self._pooled):
            return None
        return [results[name] for name in self._outputs]

    def _trimmed(self, feeds: Mapping[str, Array]) -> onnx.ModelProto:
        """Build a model of the needed nodes, without declared shapes, which are often wrong."""
        source, helper = self._model, onnx.helper
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for name, x in feeds.items()
        ]
        weights = self.tensors_read - set(feeds)
        graph = helper.make_graph(
            self._needed,
            "reference",
            inputs,
            [onnx.ValueInfoProto(name=name) for name in self._asked],
            [tensor for tensor in source.graph.initializer if tensor.name in weights],
            sparse_initializer=source.graph.sparse_initializer,
        )
        return helper.make_model(
            graph,
            opset_imports=source.opset_import,
            functions=source.functions,
            ir_version=max(source.ir_version, 4),  # Before 4, weights had to be inputs too.
        )


def _is_large(graph: onnx.GraphProto) -> bool:
    nodes = list(walk(graph.node))
    graphs = [graph, *(body for node in nodes for body in subgraphs(node))]
    tensors = [tensor for each in graphs for tensor in each.initializer]
    tensors += [a.t for node in nodes for a in node.attribute if a.HasField("t")]
    return sum(prod(tensor.dims) for tensor in tensors) > _MOST_WHOLE_WEIGHTS


def _is_max_pool(node: onnx.NodeProto) -> bool:
    return not domain_of(node) and node.op_type in ("GlobalMaxPool", "MaxPool") and bool(node.input)


def _needs_rewrite(node: onnx.NodeProto) -> bool:
    if node.op_type in (*WEIGHTS, "MatMulNBits", "Loop"):  # onnxruntime sets a Loop no limit.
        return True
    if domain_of(node) or node.op_type not in REWRITES:
        return False
    if any(attribute.ref_attr_name for attribute in node.attribute):
        return True
    call = NodeCall(
        node.op_type, 0, [], {attribute.name: attribute for attribute in node.attribute}
    )
    return REWRITES[node.op_type].is_needed(call)
