"""Walks an ONNX graph in order, lowers each node, and collects every refusal."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import FunctionProto, GraphProto, NodeProto

from tosa_tools.converter import functions, lowerings, outside, protos
from tosa_tools.converter import tensors as t
from tosa_tools.converter.hints import hint_for
from tosa_tools.converter.loading import read_sparse_tensor, read_tensor
from tosa_tools.converter.node import Node, Options
from tosa_tools.converter.refusal import Malformed, Refusal, Unsupported, require
from tosa_tools.converter.registry import Lowering, find_lowering
from tosa_tools.converter.tensors import Tensor
from tosa_tools.converter.tensors.core import builder
from tosa_tools.errors import ExecutionError
from tosa_tools.ir.builder import BuildError
from tosa_tools.ir.provenance import Label, Origin

lowerings.register_all()

_MAX_DEPTH = 64
# What numpy and Python raise when a node's attributes and shapes contradict each other.
_INCONSISTENT = (ValueError, IndexError, KeyError, TypeError, ArithmeticError)


class _Blocked(Exception):
    """A node needs the result of one that was refused."""


@dataclass(frozen=True)
class Scope:
    """`tensors` holds None for the results of a refused node."""

    tensors: ChainMap[str, Tensor | None]
    opsets: Mapping[str, int]
    depth: int = 0
    # In a function or a loop, names repeat, so operators and refusals go to the node outside.
    caller: NodeProto | None = None


class Walker:
    def __init__(self, model: onnx.ModelProto, folder: Path | None, options: Options) -> None:
        self.refusals: dict[Refusal, None] = {}
        self.warnings: dict[str, None] = {}
        self.dtypes_met: set[np.dtype[np.generic]] = set()
        self._model, self._folder, self._options = model, folder, options
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def lower_model(
        self, inputs: Mapping[str, Tensor | None], outputs: Sequence[str]
    ) -> list[Tensor | None]:
        scope = Scope(ChainMap(dict(inputs)), protos.opsets_of(self._model.opset_import))
        return self._lower_graph(self._model.graph, scope, outputs)

    def _lower_graph(
        self, graph: GraphProto, scope: Scope, outputs: Sequence[str]
    ) -> list[Tensor | None]:
        nodes, readers = protos.live_nodes(graph.node, outputs)
        wanted = readers.keys() - scope.tensors.maps[0].keys()
        for tensor in graph.initializer:
            if tensor.name in wanted:
                scope.tensors[tensor.name] = t.constant(read_tensor(tensor, self._folder))
        for sparse in graph.sparse_initializer:
            if (name := sparse.values.name) in wanted:
                scope.tensors[name] = t.constant(read_sparse_tensor(sparse, self._folder))
        return self._lower_nodes(nodes, readers, scope, outputs)

    def _lower_nodes(
        self,
        nodes: Iterable[NodeProto],
        readers: Mapping[str, set[str]],
        scope: Scope,
        outputs: Sequence[str],
    ) -> list[Tensor | None]:
        require(scope.depth <= _MAX_DEPTH, f"graphs and functions nest over {_MAX_DEPTH} deep")
        for node in nodes:
            results = self._try_node(
                node, [readers.get(name, set()) for name in node.output], scope
            )
            for name in filter(None, node.output):
                scope.tensors[name] = result = results.get(name)
                if result is not None and result.source is not None:
                    self.dtypes_met.add(result.dtype)
                    if scope.caller is None:
                        _attach_label(result, name)
        for name in outputs:
            require(name in scope.tensors, f"nothing computes the output '{name}'")
        return [scope.tensors[name] for name in outputs]

    def _try_node(
        self, node: NodeProto, readers: list[set[str]], scope: Scope
    ) -> Mapping[str, Tensor | None]:
        outer, owner = builder().origin, scope.caller or node
        builder().origin = Origin(protos.node_name(owner), owner.op_type)
        try:
            return dict(zip(node.output, self._lower_node(node, readers, scope), strict=False))
        except _Blocked:
            return {}
        except (BuildError, ExecutionError) as error:
            return self._refuse(node, scope, Unsupported(str(error)))
        except Unsupported as error:
            return self._refuse(node, scope, error)
        except MemoryError:
            return self._refuse(node, scope, Unsupported("its constants do not fit in memory"))
        except _INCONSISTENT as error:
            reason = f"its inputs and attributes do not fit together ({error})"
            return self._refuse(node, scope, Malformed(reason))
        finally:
            builder().origin = outer

    def _refuse(self, node: NodeProto, scope: Scope, error: Unsupported) -> Mapping[str, Tensor]:
        """Fold the node if it is a constant after all; else note the refusal, and go on."""
        read = {name: scope.tensors.get(name) for name in sorted(protos.names_read(node))}
        known = {name: x for name, x in read.items() if x is not None}
        sound = len(known) == len(read) and not isinstance(error, Malformed)
        if sound and (folded := outside.fold(node, known, scope.opsets)):
            return {n: x for n, x in zip(node.output, folded, strict=True) if x is not None}
        opset = scope.opsets.get(protos.domain_of(node.domain), 0)
        message = str(error)
        if scope.caller:
            message += f" (inside {scope.caller.op_type} '{protos.node_name(scope.caller)}')"
        hint = hint_for(error, known if scope.depth == 0 else {})
        name = protos.node_name(node)
        self.refusals[Refusal(error.code, message, name, node.op_type, opset, hint)] = None
        return outside.stand_ins(node, known, opset) if sound else {}

    def _lower_node(
        self, node: NodeProto, readers: list[set[str]], scope: Scope
    ) -> Sequence[Tensor | None]:
        domain = protos.domain_of(node.domain)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            self._inputs(node, scope)
            return self._expand(function, node, readers, scope)
        require(domain in scope.opsets, f"the model imports no opset for domain '{domain}'")
        opset = scope.opsets[domain]
        require(opset > 0, "the opset version is not positive")
        protos.check_against_schema(node, opset)
        if found := find_lowering(domain, node.op_type, opset):
            return self._apply(found, node, readers, scope)
        if functions.is_standard_function(node, opset):
            function = functions.standard_function(node, opset, self._inputs(node, scope))
            if function.node:
                return self._expand(function, node, readers, scope)
        raise Unsupported(f"this operator{f' of {domain}' if domain else ''} has no lowering")

    def _inputs(self, node: NodeProto, scope: Scope) -> list[Tensor | None]:
        for name in filter(None, node.input):
            require(name in scope.tensors, f"nothing computes its input '{name}'")
            if scope.tensors[name] is None:
                raise _Blocked
        return [scope.tensors[name] if name else None for name in node.input]

    def _apply(
        self, found: Lowering, node: NodeProto, readers: list[set[str]], scope: Scope
    ) -> Sequence[Tensor | None]:
        if node.attribute and (unknown := {a.name for a in node.attribute} - {*found.attributes}):
            raise Unsupported(f"attribute {', '.join(sorted(unknown))} is not supported")
        attributes = {a.name: protos.attribute_value(a, self._folder) for a in node.attribute}
        inputs = self._inputs(node, scope)
        first = inputs[0] if inputs else None
        half = None
        if found.precise and first is not None and first.is_float and first.dtype.itemsize == 2:
            half = first.dtype
            inputs = _recast(inputs, half, np.dtype(np.float32))
        context = [self._context(node, readers, scope)] if found.takes_node else []
        result = found.function(*context, *inputs, **attributes)
        results = [result] if isinstance(result, Tensor) else list(result)
        for index, name in enumerate(node.output):
            if readers[index] and (index >= len(results) or results[index] is None):
                raise Unsupported(f"its output '{name}' is not supported")
        return results if half is None else _recast(results, np.dtype(np.float32), half)

    def _context(self, node: NodeProto, readers: list[set[str]], scope: Scope) -> Node:
        top = builder()

        def lower_graph(graph: GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
            require(len(graph.input) == len(inputs), f"its body must take {len(inputs)} inputs")
            given: dict[str, Tensor | None]
            given = {about.name: x for about, x in zip(graph.input, inputs, strict=True)}
            inner = replace(scope, tensors=scope.tensors.new_child(given), depth=scope.depth + 1)
            if node.op_type != "If" or builder() is not top:
                inner = replace(inner, caller=scope.caller or node)
            results = self._lower_graph(graph, inner, [about.name for about in graph.output])
            if any(x is None for x in results):
                raise _Blocked
            return [x for x in results if x is not None]

        def warn(text: str) -> None:
            self.warnings[f"node '{protos.node_name(node)}' ({node.op_type}): {text}"] = None

        opset = scope.opsets[protos.domain_of(node.domain)]
        return Node(node.op_type, opset, self._options, readers, lower_graph, warn)

    def _expand(
        self, function: FunctionProto, call: NodeProto, readers: list[set[str]], scope: Scope
    ) -> list[Tensor | None]:
        pairs = zip(function.input, call.input, strict=False)
        given = {formal: scope.tensors[actual] for formal, actual in pairs if actual}
        opsets = {**scope.opsets, **protos.opsets_of(function.opset_import)}
        inner = Scope(ChainMap(given), opsets, scope.depth + 1, scope.caller or call)
        wanted = [name for name, users in zip(function.output, readers, strict=False) if users]
        require(len(wanted) == sum(map(bool, readers)), "it has more outputs than its function")
        nodes, inner_readers = protos.live_nodes(functions.bound_body(function, call), wanted)
        self._lower_nodes(nodes, inner_readers, inner, wanted)
        return [inner.tensors.get(name) for name in function.output]


def _recast(
    tensors: Sequence[Tensor | None], source: np.dtype[np.generic], target: np.dtype[np.generic]
) -> list[Tensor | None]:
    return [t.cast(x, target) if x is not None and x.dtype == source else x for x in tensors]


def _attach_label(x: Tensor, name: str) -> None:
    assert x.source is not None
    x.source.labels += (Label(name, zero_point=-t.storage_offset(x.dtype)),)
