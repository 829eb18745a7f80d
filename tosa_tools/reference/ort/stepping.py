"""Runs a model one node at a time, so that each rewrite sees real types and shapes.

Control flow and local functions are followed here, so a node inside them is treated like any
other, and a branch that is not taken is never loaded.
"""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tosa_tools.frontend.reading.loading import read_sparse_tensor, read_tensor
from tosa_tools.reference.onnx_graphs import describe, domain_of, needed_for, reads
from tosa_tools.reference.ort import qonnx
from tosa_tools.reference.ort.legacy import in_opset_7
from tosa_tools.reference.ort.products import at_full_accuracy, without_saturation
from tosa_tools.reference.ort.rewrites import REWRITES
from tosa_tools.reference.ort.runtime import Kernels, NodeCall
from tosa_tools.reference.ort.widening import run_widening
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import NoReferenceError

# Receives each call before it runs, and may return a function that then receives the results.
Observer = Callable[[NodeCall], Callable[[list[Any]], None] | None]

# Receives a node that has run, a reader of the tensors in its scope, and its results, which it may
# replace. It sees the main graph and the branches taken, where each node runs at most once.
Tap = Callable[[onnx.NodeProto, Callable[[str], Any], list[Any]], list[Any]]

# The nodes in order, each with the tensors that nothing reads after it.
_Plan = list[tuple[onnx.NodeProto, set[str]]]

_MOST_ITERATIONS = 100_000  # As many as the executor runs.
_DEEPEST_CALL = 64


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, Any]
    opsets: Mapping[str, int]
    observer: Observer | None
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # Of a function.
    depth: int = 0
    tap: Tap | None = None


class Stepper:
    def __init__(self, model: onnx.ModelProto, folder: Path | None) -> None:
        self._model, self._folder = model, folder
        self._functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}
        self._plans: dict[tuple[object, ...], tuple[object, _Plan]] = {}
        self._run_kernel = partial(run_widening, Kernels())

    def run(
        self,
        inputs: Mapping[str, Array],
        outputs: Sequence[str],
        observer: Observer | None = None,
        tap: Tap | None = None,
    ) -> list[Any]:
        opsets = {domain_of(entry): entry.version for entry in self._model.opset_import}
        values = ChainMap(self._initializers(self._model.graph) | dict(inputs))
        scope = _Scope(values, opsets, observer, tap=tap)
        return self._nodes(self._model.graph.node, outputs, scope)

    def _initializers(self, graph: onnx.GraphProto) -> dict[str, Any]:
        """Map a graph's initialisers by name. Dense ones stay unread until a node uses them."""
        values: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
        for sparse in graph.sparse_initializer:
            values[sparse.values.name] = read_sparse_tensor(sparse, self._folder)
        return values

    def _value(self, name: str, scope: _Scope) -> Any:
        if name and name not in scope.values:
            raise NoReferenceError(f"nothing gives tensor '{name}' a value")
        value = scope.values.get(name)
        return read_tensor(value, self._folder) if isinstance(value, onnx.TensorProto) else value

    def _nodes(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: _Scope
    ) -> list[Any]:
        for node, spent in self._plan(nodes, outputs):
            try:
                results = self._node(node, scope)
            except NoReferenceError as error:
                raise NoReferenceError(f"{describe(node)}: {error}") from None
            if scope.tap:
                results = scope.tap(node, partial(self._value, scope=scope), results)
            scope.values.update((n, x) for n, x in zip(node.output, results, strict=False) if n)
            for name in spent:
                scope.values.maps[0].pop(name, None)
        return [self._value(name, scope) for name in outputs]

    def _plan(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> _Plan:
        key = (id(nodes), *outputs)
        if key not in self._plans:
            plan, live = [], set(outputs)
            for node in reversed(needed_for(nodes, outputs)):
                plan.append((node, spent := reads(node) - live))
                live |= spent
            # Keep `nodes` alive so that its id is not reused.
            self._plans[key] = (nodes, plan[::-1])
        return self._plans[key][1]

    def _node(self, node: onnx.NodeProto, scope: _Scope) -> list[Any]:
        domain = domain_of(node)
        inputs = [self._value(name, scope) for name in node.input]
        wanted = [bool(name) for name in node.output]
        opset = scope.opsets.get(domain, 1)
        call = NodeCall(node.op_type, opset, inputs, _attributes(node, scope), wanted, domain)
        if function := self._functions.get((domain, node.op_type, node.overload)):
            return self._function(function, call, scope)
        if not domain and call.op_type in ("If", "Loop", "Scan"):
            follow = {"If": self._if, "Loop": self._loop, "Scan": self._scan}[call.op_type]
            return follow(call, scope if call.op_type == "If" else replace(scope, tap=None))
        show_results = scope.observer(call) if scope.observer else None
        results = self._operator(call)
        if show_results:
            show_results(results)
        return results

    def _operator(self, call: NodeCall) -> list[Any]:
        call = at_full_accuracy(without_saturation(in_opset_7(call)))
        if call.domain in qonnx.DOMAINS and call.op_type in qonnx.QUANTIZERS:
            return qonnx.run_quantizer(call)
        if call.domain:
            return self._run_kernel(call)
        if call.op_type == "Constant" and "value" in call.attributes:
            return [read_tensor(call.get("value"), self._folder)]
        if rewrite := REWRITES.get(call.op_type):
            return rewrite.apply(call, self._run_kernel)
        return self._run_kernel(call)

    def _function(self, function: onnx.FunctionProto, call: NodeCall, scope: _Scope) -> list[Any]:
        if scope.depth > _DEEPEST_CALL:
            raise NoReferenceError("its function calls itself")
        inner = _Scope(
            ChainMap({name: call.input(index) for index, name in enumerate(function.input)}),
            {**scope.opsets, **{domain_of(o): o.version for o in function.opset_import}},
            scope.observer,
            {**{a.name: a for a in function.attribute_proto}, **call.attributes},
            scope.depth + 1,
        )
        return self._nodes(function.node, function.output[: len(call.outputs)], inner)

    def _graph(self, graph: onnx.GraphProto, inputs: Sequence[Any], scope: _Scope) -> list[Any]:
        given = {value.name: x for value, x in zip(graph.input, inputs, strict=False)}
        inner = replace(scope, values=scope.values.new_child(self._initializers(graph) | given))
        return self._nodes(graph.node, [value.name for value in graph.output], inner)

    def _if(self, call: NodeCall, scope: _Scope) -> list[Any]:
        branch = "then_branch" if call.inputs[0].all() else "else_branch"
        return self._graph(call.get(branch), [], scope)

    def _loop(self, call: NodeCall, scope: _Scope) -> list[Any]:
        trips, condition, carried = call.input(0), call.input(1), list(call.inputs[2:])
        going = np.array(True) if condition is None else condition
        rows: list[list[Any]] = []
        is_long = trips is None or trips.item() > _MOST_ITERATIONS
        while going.all() and (trips is None or len(rows) < trips.item()):
            is_endless = len(rows) == 1 and is_long and _never_stops(call.get("body"))
            if is_endless or len(rows) == _MOST_ITERATIONS:
                raise NoReferenceError(f"it does not end within {_MOST_ITERATIONS} iterations")
            inputs = [np.array(len(rows), np.int64), going, *carried]
            going, *results = self._graph(call.get("body"), inputs, scope)
            carried = results[: len(carried)]
            rows.append(results[len(carried) :])
        return carried + _stacked(rows, len(call.outputs) - len(carried))

    def _scan(self, call: NodeCall, scope: _Scope) -> list[Any]:
        if call.opset < 9:
            return self._run_kernel(call)
        held = len(call.inputs) - call.get("num_scan_inputs")
        carried, scanned = list(call.inputs[:held]), []
        for index, x in enumerate(call.inputs[held:]):
            axis, step = _scan_order(call, "input", index)
            scanned.append(np.moveaxis(x, axis, 0)[::step])
        rows = []
        for slices in zip(*scanned, strict=False):
            results = self._graph(call.get("body"), [*carried, *map(np.asarray, slices)], scope)
            carried = results[:held]
            rows.append(results[held:])
        for index, x in enumerate(_stacked(rows, len(call.outputs) - held)):
            axis, step = _scan_order(call, "output", index)
            carried.append(np.moveaxis(x[::step], 0, axis))
        return carried


def _attributes(node: onnx.NodeProto, scope: _Scope) -> dict[str, onnx.AttributeProto]:
    """Return a node's attributes, with references to its function's attributes resolved.

    A reference to an attribute that the caller did not give is left out.
    """
    found = {a.name: a for a in node.attribute if not a.ref_attr_name}
    for attribute in node.attribute:
        if attribute.ref_attr_name in scope.arguments:
            found[attribute.name] = bound = onnx.AttributeProto()
            bound.CopyFrom(scope.arguments[attribute.ref_attr_name])
            bound.name = attribute.name
    return found


def _scan_order(call: NodeCall, role: str, index: int) -> tuple[int, int]:
    axes, directions = call.get(f"scan_{role}_axes"), call.get(f"scan_{role}_directions")
    return axes[index] if axes else 0, -1 if directions and directions[index] else 1


def _stacked(rows: list[list[Any]], count: int) -> list[Any]:
    if count > 0 and not rows:
        raise NoReferenceError("it runs no iteration, so the shape of its outputs is unknown")
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _never_stops(body: onnx.GraphProto) -> bool:
    """Return whether a Loop's condition is the same in every iteration."""
    needed = needed_for(body.node, [body.output[0].name])
    read = {body.output[0].name}.union(*map(reads, needed))
    return read.isdisjoint(about.name for about in (body.input[0], *body.input[2:]))
