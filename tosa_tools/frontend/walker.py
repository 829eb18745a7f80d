"""Walks an ONNX graph in order, lowers each node, and collects a diagnostic for each that fails."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod
from pathlib import Path

import numpy as np
import onnx
from onnx import FunctionProto, GraphProto, NodeProto

from tosa_tools.frontend import (
    estimates,
    functions,
    inference,
    lowerings,
    ort_folding,
    protos,
    storage,
)
from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.advice.constants import constant_hint
from tosa_tools.frontend.advice.cuts import cut_hint
from tosa_tools.frontend.containers import Item, only_tensors, plain_inputs
from tosa_tools.frontend.errors import InternalError, Malformed, NotConstant, Unsupported, require
from tosa_tools.frontend.node import LoweringOptions, Node
from tosa_tools.frontend.reading.loading import read_sparse_tensor, read_tensor
from tosa_tools.frontend.registry import QONNX, Lowering
from tosa_tools.frontend.selections.call import SelectionCall
from tosa_tools.frontend.selections.compaction import with_count
from tosa_tools.frontend.selections.rules import lower_on_selection
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.core import builder, workspace
from tosa_tools.frontend.tensors.noise import NoiseFlow
from tosa_tools.frontend.tensors.selections import (
    SHAPED_BY_VALUES,
    Counted,
    NoStaticForm,
    Selected,
    as_counted,
)
from tosa_tools.ir.budget import budget, counted, counting
from tosa_tools.ir.builder import BuildError
from tosa_tools.ir.graph import Value
from tosa_tools.ir.provenance import Label, Origin
from tosa_tools.spec.types import Shape
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import ExecutionError, TosaToolsError
from tosa_tools.support.messages import Message

_MAX_DEPTH = 64
_SMALL = 1 << 20  # Elements. With no more, even an outer product of the inputs is quick to fold.


class _Blocked(Exception):
    """Signals that a node needs the result of one that could not be lowered."""


@dataclass(frozen=True)
class Scope:
    """Holds the tensors and opsets that are visible in a graph or a function body.

    `tensors` holds None for the results of a node that could not be lowered.
    """

    tensors: ChainMap[str, Item | None]
    opsets: Mapping[str, int]
    depth: int = 0
    # Names repeat in a function or a loop, so operators and diagnostics cite the calling node.
    caller: NodeProto | None = None
    condition: Value | None = None  # Of the outermost If around it that is decided at run time.


class Walker:
    def __init__(
        self, model: onnx.ModelProto, folder: Path | None, options: LoweringOptions
    ) -> None:
        self.diagnostics: dict[Diagnostic, None] = {}
        self.warnings: dict[str, None] = {}
        self.shapes: dict[str, Shape] = {}  # Of the main graph's tensors.
        self._model, self._folder, self._options = model, folder, options
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._function_sizes = estimates.FunctionSizes(self._functions, _MAX_DEPTH)
        self._refused_results: set[str] = set()  # Of the main graph's nodes.
        self._refused_inputs: list[Value | None] = []
        self._input_count = 0
        self._undecided: set[str] = set()  # These may become constants once all inputs are pinned.
        self._outermost = NodeProto()  # The main graph's node that is being lowered.
        self._main_scope, self._outputs = Scope(ChainMap(), {}), list[str]()

    def lower_model(
        self, inputs: Mapping[str, Tensor | None], outputs: Sequence[str]
    ) -> list[Tensor | Selected | None]:
        self._outputs = list(outputs)
        # Brevitas leaves QONNX's opset out, and QONNX then takes the first.
        self._main_scope = scope = Scope(
            ChainMap(dict(inputs)), {QONNX: 1} | protos.opsets_of(self._model.opset_import)
        )
        varying = [name for name, x in inputs.items() if x is None or x.source is not None]
        self._input_count, is_pinned = len(varying), all(x is not None for x in inputs.values())
        if not is_pinned:
            nodes, readers = protos.live_nodes(self._model.graph.node, outputs)
            self._undecided = readers.keys() - protos.computed_from_values(nodes, varying)
        with counting(self._model.graph.node):
            budget().limits.stored = sum(x.nbytes for x in estimates.arrays(inputs.values()))
            results = self._lower_graph(self._model.graph, scope, outputs)
        results = [with_count(x) if isinstance(x, Counted) else x for x in results]
        self.shapes = {name: x.shape for name, x in scope.tensors.items() if isinstance(x, Tensor)}
        noise = self._needed_noise(scope, results)
        if is_pinned and (noise or self.diagnostics):
            self._suggest_cut(scope, outputs, noise)
        else:
            self.diagnostics = dict.fromkeys(noise) | self.diagnostics
        for name, result in zip(outputs, results, strict=True):
            if not (result is None or isinstance(result, Selected)):
                only_tensors([result], f"output '{name}'")
        return [x if isinstance(x, Tensor | Selected) else None for x in results]

    @cached_property
    def _main_nodes(self) -> list[tuple[str, NodeProto, set[str], list[set[str]]]]:
        """List each live node with its first result, what it reads, and who reads its results."""
        nodes, readers = protos.live_nodes(self._model.graph.node, self._outputs)
        return [
            (_first_result(x), x, protos.names_read(x), [readers.get(y, set()) for y in x.output])
            for x in nodes
        ]

    def lower_again(self, results: Collection[str]) -> list[Item | None] | tuple[str, Diagnostic]:
        """Lower the nodes with these first results again, and each later one that they affect.

        Return the outputs, of which only the shapes are valid. If a node fails, return its first
        result and its diagnostic instead. The first walk's graph and labels stay as they are.
        """
        trial, earlier = copy(self), self._main_scope.tensors
        trial.diagnostics, trial.warnings, trial._refused_inputs = {}, {}, []
        scope = replace(self._main_scope, tensors=earlier.new_child())
        changed = scope.tensors.maps[0]
        with counting(self._model.graph.node):
            for first, node, read, users in self._main_nodes:
                if first in results or not changed.keys().isdisjoint(read):
                    new = trial._try_node(node, users, replace(scope, caller=node))
                    for diagnostic in trial.diagnostics:
                        return first, diagnostic
                    changed.update(
                        (name, x)
                        for name, x in new.items()
                        if name and not _same_to_later_nodes(x, earlier[name])
                    )
        return [scope.tensors[name] for name in self._outputs]

    def has_branches(self, result: str) -> bool:
        """Return whether the main graph's node with this first result may skip its subgraphs."""
        return any(x.op_type in ("If", "Loop") for y, x, _, _ in self._main_nodes if y == result)

    def _needed_noise(self, scope: Scope, results: Sequence[Item | None]) -> list[Diagnostic]:
        """Return the diagnostics of the random nodes that an output or a refused node needs."""
        flow = NoiseFlow(builder().operators)
        parts = ([x.dense, x.selection.mask] if isinstance(x, Selected) else [x] for x in results)
        outputs = [x.source for each in parts for x in each if isinstance(x, Tensor)]
        needed = flow.diagnostics([*self._refused_inputs, *outputs])
        for name, x in scope.tensors.items() if needed else ():
            if isinstance(x, Tensor) and needed.keys() & flow.diagnostics([x.source]):
                self._refused_results.add(name)
        return list(needed)

    def _suggest_cut(self, scope: Scope, outputs: Sequence[str], noise: list[Diagnostic]) -> None:
        lacking = (
            x for x in self._model.graph.node if protos.node_name(x) in self._options.unsuited
        )
        refused = self._refused_results.union(*(node.output for node in lacking))
        hint = cut_hint(self._model.graph, refused, scope.tensors, outputs)
        if hint and noise:
            noise[0] = replace(noise[0], hint=Message(noise[0].hint or "", "; ", hint))
        self.diagnostics = {
            item if item.hint or item.code == Malformed.code else replace(item, hint=hint): None
            for item in (*noise, *self.diagnostics)
        }

    def _lower_graph(
        self, graph: GraphProto, scope: Scope, outputs: Sequence[str]
    ) -> list[Item | None]:
        nodes, readers = protos.live_nodes(graph.node, outputs)
        wanted = readers.keys() - scope.tensors.maps[0].keys()
        nodes = [n for n in nodes if n.op_type != "Constant" or not wanted.isdisjoint(n.output)]
        for tensor in graph.initializer:
            if tensor.name in wanted:
                data = read_tensor(tensor, self._folder)
                budget().limits.stored += 0 if scope.caller else data.nbytes
                scope.tensors[tensor.name] = t.constant(data)
        for sparse in graph.sparse_initializer:
            if (name := sparse.values.name) in wanted:
                scope.tensors[name] = t.constant(read_sparse_tensor(sparse, self._folder))
        return self._lower_nodes(nodes, readers, scope, outputs)

    def _lower_nodes(
        self,
        nodes: Sequence[NodeProto],
        readers: Mapping[str, set[str]],
        scope: Scope,
        outputs: Sequence[str],
    ) -> list[Item | None]:
        require(scope.depth <= _MAX_DEPTH, f"graphs and functions nest over {_MAX_DEPTH} deep")
        for node in counted(nodes):
            refused = len(self.diagnostics)
            results = self._try_node(
                node, [readers.get(name, set()) for name in node.output], scope
            )
            if len(self.diagnostics) > refused and not scope.depth:
                # Where only some of its outputs are unsupported, those are None.
                missing = [
                    name for name in node.output if name in results and results[name] is None
                ]
                self._refused_results.update(missing or filter(None, node.output))
            for name in filter(None, node.output):
                scope.tensors[name] = result = results.get(name)
                if isinstance(result, Tensor) and result.source and scope.caller is None:
                    _attach_label(result, name)
        for name in outputs:
            require(name in scope.tensors, f"nothing computes the output '{name}'")
        return [scope.tensors[name] for name in outputs]

    def _try_node(
        self, node: NodeProto, readers: list[set[str]], scope: Scope
    ) -> Mapping[str, Item | None]:
        outer, owner = builder().origins, scope.caller or node
        budget().node = origin = Origin(protos.node_name(owner), owner.op_type)
        builder().origins = (origin,)
        if not scope.depth:
            self._outermost = node
        try:
            return dict(zip(node.output, self._lower_node(node, readers, scope), strict=False))
        except _Blocked:
            # Noise that goes into it is needed, whatever it would have made of that.
            read = (scope.tensors.get(name) for name in protos.names_read(node))
            self._refused_inputs += [x.source for x in read if isinstance(x, Tensor)]
            return {}
        except NoStaticForm as error:
            self.diagnostics[error.diagnostic] = None
            return {}
        except (BuildError, ExecutionError) as error:
            return self._refuse(node, scope, Unsupported(str(error)))
        except Unsupported as error:
            return self._refuse(node, scope, error)
        except MemoryError:
            return self._refuse(node, scope, Unsupported("its constants do not fit in memory"))
        except TosaToolsError:
            raise
        except Exception as error:  # Either the node contradicts itself, or the lowering is wrong.
            return self._refuse(node, scope, self._classify_error(node, scope, error))
        finally:
            builder().origins = outer

    def _classify_error(self, node: NodeProto, scope: Scope, error: Exception) -> Unsupported:
        """Classify an unexpected exception from a lowering.

        The node is malformed only if ONNX's own checks say so. Otherwise it is our bug.
        """
        known = {n: x for n in node.input if isinstance(x := scope.tensors.get(n), Tensor)}
        opset = scope.opsets.get(protos.domain_of(node.domain), 0)
        if reason := inference.inference_error(node, known, opset):
            return Malformed(f"its inputs and attributes do not fit together ({reason})")
        return InternalError(error)

    def _refuse(self, node: NodeProto, scope: Scope, error: Unsupported) -> Mapping[str, Tensor]:
        """Fold the node in onnxruntime if it is constant, or else record a diagnostic.

        Return the folded results, or any placeholders that let the walk go on.
        """
        read = {name: scope.tensors.get(name) for name in sorted(protos.names_read(node))}
        known = {name: x for name, x in read.items() if isinstance(x, Tensor)}
        sound = len(known) == len(read) and not isinstance(error, Malformed)
        if sound and (folded := ort_folding.fold(node, known, scope.opsets)):
            return {n: x for n, x in zip(node.output, folded, strict=True) if x is not None}
        self.diagnostics[self._diagnose(node, scope, error)] = None
        self._refused_inputs += [x.source for x in known.values()]
        opset = scope.opsets.get(protos.domain_of(node.domain), 0)
        return inference.placeholders(node, known, opset) if sound else {}

    def _diagnose(self, node: NodeProto, scope: Scope, error: Unsupported) -> Diagnostic:
        message, hint = str(error), error.hint
        if scope.caller:
            message += f" (inside {scope.caller.op_type} '{protos.node_name(scope.caller)}')"
        if not hint and isinstance(error, NotConstant):
            hint = constant_hint(error.value, self._input_count)
        if not hint and (condition := _condition(node, scope)):
            start = "to convert only the branch that is taken, use "
            hint = constant_hint(condition, self._input_count, start)
        name, opset = protos.node_name(node), scope.opsets.get(protos.domain_of(node.domain), 0)
        return Diagnostic(
            error.code, message, node=name, op_type=node.op_type, opset=opset, hint=hint
        )

    def _lower_node(
        self, node: NodeProto, readers: list[set[str]], scope: Scope
    ) -> Sequence[Item | None]:
        domain = protos.domain_of(node.domain)
        if function := self._functions.get(key := estimates.function_key(node)):
            self._inputs(node, scope)
            budget().check_operators(self._function_sizes.of(key))
            return self._expand(function, node, readers, scope)
        require(domain in scope.opsets, f"the model imports no opset for domain '{domain}'")
        opset = scope.opsets[domain]
        require(opset > 0, "the opset version is not positive")
        protos.check_against_schema(node, opset)
        if found := lowerings.find(domain, node.op_type, opset):
            return self._apply(found, node, readers, scope)
        if functions.is_standard_function(node, opset):
            inputs = plain_inputs(self._inputs(node, scope))
            function = functions.standard_function(node, opset, inputs)
            if function.node:
                return self._expand(function, node, readers, scope)
        if not scope.depth and self._undecided.issuperset(filter(None, node.input)):
            self._inputs(node, scope)
        if not domain and node.op_type == "Unique":
            raise Unsupported(SHAPED_BY_VALUES)
        raise Unsupported(f"this operator{f' of {domain}' if domain else ''} has no lowering")

    def _inputs(self, node: NodeProto, scope: Scope) -> list[Item | None]:
        for name in filter(None, node.input):
            require(name in scope.tensors, f"nothing computes its input '{name}'")
            if scope.tensors[name] is None:
                raise _Blocked
        return [scope.tensors[name] if name else None for name in node.input]

    def _apply(
        self, found: Lowering, node: NodeProto, readers: list[set[str]], scope: Scope
    ) -> Sequence[Item | None]:
        # Before opset 6, consumed_inputs said which buffers a runtime may overwrite.
        given = [a for a in node.attribute if a.name != "consumed_inputs"]
        if given and (unknown := {a.name for a in given} - {*found.attributes}):
            raise Unsupported(f"attribute {', '.join(sorted(unknown))} is not supported")
        attributes = {a.name: protos.attribute_value(a, self._folder) for a in given}
        if protos.domain_of(node.domain):
            found.check_arguments(node.input, attributes)
        inputs = self._inputs(node, scope)
        if node.op_type in ("Expand", "Reshape") and isinstance(shape := inputs[-1], Tensor):
            inputs[-1] = self._counted(shape, node, scope) if len(inputs) == 2 else shape
        if node.op_type == "Constant" and "value" in attributes and not scope.caller:
            budget().limits.stored += attributes["value"].nbytes
        if node.input and _is_constant(inputs):
            known = {
                name: x for name, x in zip(node.input, inputs, strict=True) if isinstance(x, Tensor)
            }
            if node.op_type != "Expand" and prod(x.size for x in estimates.arrays(inputs)) > _SMALL:
                estimates.check_results(node, known, scope.opsets)
        lower = partial(
            found.apply, attributes=attributes, node=lambda: self._context(node, readers, scope)
        )
        if any(isinstance(x, Selected | Counted) for x in inputs):
            op_type = (
                f"{node.domain}.{node.op_type}" if protos.domain_of(node.domain) else node.op_type
            )
            call = SelectionCall(op_type, scope.opsets.get("", 0), inputs, attributes, lower)
            results = list(lower_on_selection(call))
        elif storage.carries_weights(node.op_type, inputs):
            results = storage.carry_weights(lower, inputs)
        else:
            results = lower(inputs)
        estimates.count_reading(results, inputs)
        results += [None] * (len(node.output) - len(results))
        for name, users, result in zip(node.output, readers, results, strict=False):
            if users and result is None:
                error = Unsupported(f"its output '{name}' is not supported")
                if _is_constant(inputs):  # onnxruntime may be able to fold it.
                    raise error
                self.diagnostics[self._diagnose(node, scope, error)] = None
        return results

    def _counted(self, shape: Tensor, node: NodeProto, scope: Scope) -> Tensor | Counted:
        if shape.source is None or shape.size > t.MAX_RANK:
            return shape
        error = NotConstant("the shape", shape.source)
        return as_counted(shape, partial(self._diagnose, node, scope, error)) or shape

    def _context(self, node: NodeProto, readers: list[set[str]], scope: Scope) -> Node:
        top = builder()
        # So that every iteration of a loop shares one copy of the weights in its body.
        constants: dict[int, dict[str, Item | None]] = {}

        def lower_graph(
            graph: GraphProto, inputs: Sequence[Item], wanted: Sequence[int] | None
        ) -> list[Item]:
            require(len(graph.input) == len(inputs), f"its body must take {len(inputs)} inputs")
            given = dict(constants.get(id(graph), {}))
            given |= {about.name: x for about, x in zip(graph.input, inputs, strict=True)}
            inner = replace(scope, tensors=scope.tensors.new_child(given), depth=scope.depth + 1)
            if node.op_type != "If" or builder() is not top:
                inner = replace(inner, caller=scope.caller or node)
            inner = replace(inner, condition=_condition(node, scope))
            chosen = graph.output if wanted is None else [graph.output[i] for i in wanted]
            results = self._lower_graph(graph, inner, [about.name for about in chosen])
            constants[id(graph)] = {name: given[name] for name in _literals(graph) & given.keys()}
            if any(x is None for x in results):
                raise _Blocked
            return [x for x in results if x is not None]

        def warn(text: str) -> None:
            self.warnings[f"node '{protos.node_name(node)}' ({node.op_type}): {text}"] = None

        opset = scope.opsets[protos.domain_of(node.domain)]
        return Node(
            *(node.op_type, opset, self._options, readers, lower_graph, self._attempt, warn),
            diagnose=partial(self._diagnose, node, scope),
            result_name=None if scope.depth else next(iter(node.output), None),
            place=(_first_result(self._outermost), _first_result(node)),
        )

    def _attempt(self, lower: Callable[[], list[Item]]) -> list[Item] | None:
        """Call `lower`. If it fails, discard its operators and diagnostics, and return None."""
        earlier, self.diagnostics = self.diagnostics, {}
        lengths = len(builder().operators), len(workspace().regions)
        try:
            with suppress(Unsupported, BuildError, _Blocked):
                results = lower()
                if not self.diagnostics:
                    return results
            del builder().operators[lengths[0] :], workspace().regions[lengths[1] :]
            return None
        finally:
            self.diagnostics = earlier

    def _expand(
        self, function: FunctionProto, call: NodeProto, readers: list[set[str]], scope: Scope
    ) -> list[Item | None]:
        """Inline a function: lower its body in place of the call."""
        pairs = zip(function.input, call.input, strict=False)
        given = {formal: scope.tensors[actual] for formal, actual in pairs if actual}
        opsets = {**scope.opsets, **protos.opsets_of(function.opset_import)}
        inner = Scope(
            ChainMap(given), opsets, scope.depth + 1, scope.caller or call, scope.condition
        )
        wanted = [name for name, users in zip(function.output, readers, strict=False) if users]
        require(len(wanted) == sum(map(bool, readers)), "it has more outputs than its function")
        nodes, inner_readers = protos.live_nodes(functions.bound_body(function, call), wanted)
        self._lower_nodes(nodes, inner_readers, inner, wanted)
        return [inner.tensors.get(name) for name in function.output]


def _first_result(node: NodeProto) -> str:
    return next(filter(None, node.output), "")


def _same_to_later_nodes(new: Item | None, old: Item | None) -> bool:
    """Return whether no later shape can tell the two apart. Only a constant's value could."""
    if not (isinstance(new, Tensor) and isinstance(old, Tensor)) or new.shape != old.shape:
        return False
    return old.data is None or (new.data is not None and np.array_equal(new.data, old.data))


def _is_constant(items: Sequence[Item | None]) -> bool:
    return all(x is None or (isinstance(x, Tensor) and x.source is None) for x in items)


def _condition(node: NodeProto, scope: Scope) -> Value | None:
    """Return the run-time condition that decides whether this node's subgraphs run."""
    if scope.condition or node.op_type != "If" or not node.input:
        return scope.condition
    return x.source if isinstance(x := scope.tensors.get(node.input[0]), Tensor) else None


def _literals(graph: GraphProto) -> set[str]:
    """Return the names of a graph's initialisers and of its Constant nodes' outputs."""
    names = {name for node in graph.node if node.op_type == "Constant" for name in node.output}
    return names | {tensor.name for tensor in graph.initializer}


def _attach_label(x: Tensor, name: str) -> None:
    assert x.source is not None
    x.source.labels += (Label(name, offset=t.storage_offset(x.dtype)),)
