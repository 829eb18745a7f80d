"""Records the intermediate tensors of an ONNX model, including those in the If branches taken."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tosa_tools.frontend.protos import node_name
from tosa_tools.ir.provenance import Origin
from tosa_tools.reference.layers import TracedNode
from tosa_tools.reference.onnx_graphs import domain_of, reads, walk
from tosa_tools.reference.ort.stepping import Stepper
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import NoReferenceError

# Receives a tensor's name and array, and returns what its consumers get instead, if anything.
Force = Callable[[str, Array], Array | None]


@dataclass
class Trace:
    """Holds the tensors and the nodes of one run of the reference."""

    tensors: dict[str, Array] = field(default_factory=dict)
    steps: list[TracedNode] = field(default_factory=list)
    forced: dict[str, Array] = field(default_factory=dict)


class OnnxTracer:
    def __init__(
        self,
        model: onnx.ModelProto,
        folder: Path | None,
        outputs: Sequence[str],
        varying: Collection[str],
    ) -> None:
        """Prepare to trace `model`.

        `varying` names the inputs that were not fixed at conversion.
        """
        self.model, self.folder = model, folder
        self._stepper = Stepper(model, folder)
        self._outputs, self._varying = list(outputs), list(varying)
        defined = Counter(name for node in walk(model.graph.node) for name in node.output)
        self.reused_names = {name for name, count in defined.items() if count > 1}

    def trace(
        self,
        inputs: Mapping[str, Array],
        wanted: Collection[str] | None,
        force: Force | None = None,
    ) -> Trace:
        """Run the model and record the `wanted` tensors, or all non-constant ones if that is None.

        A tensor is recorded as computed, even if `force` gives its consumers another.
        """
        recorder = _Recorder(wanted, force, set(self._varying))
        feeds = dict(inputs)
        for name in self._varying:
            recorder.trace.steps.append(TracedNode(Origin(name, "Input"), (), (name,)))
            feeds[name] = recorder.see(name, inputs[name])
        try:
            self._stepper.run(feeds, self._outputs, tap=recorder.tap)
        except NoReferenceError as error:
            raise NoReferenceError(f"there is no trustworthy reference for {error}") from None
        return recorder.trace


class _Recorder:
    def __init__(
        self, wanted: Collection[str] | None, force: Force | None, varying: set[str]
    ) -> None:
        self.trace = Trace()
        self._wanted, self._force, self._varying = wanted, force, varying
        self._seen: set[str] = set()

    def see(self, name: str, result: Any) -> Any:
        is_numbers = isinstance(result, np.ndarray) and result.dtype.kind not in "OUSc"
        if name in self._seen:  # Two branches use this name, so a label could mean either.
            self.trace.tensors.pop(name, None)
        elif is_numbers and name in (self._varying if self._wanted is None else self._wanted):
            self.trace.tensors[name] = result
        self._seen.add(name)
        if self._force and is_numbers and (forced := self._force(name, result)) is not None:
            self.trace.forced[name] = forced
            return forced.astype(result.dtype, copy=False).reshape(result.shape)
        return result

    def tap(self, node: onnx.NodeProto, read: Callable[[str], Any], results: list[Any]) -> Any:
        origin = Origin(node_name(node), node.op_type)
        for part in _parts(node, read):
            sources, names = sorted(reads(part)), [name for name in part.output if name]
            is_constant = node.op_type in ("Shape", "Size") or self._varying.isdisjoint(sources)
            self.trace.steps.append(TracedNode(origin, sources, names, is_constant, part))
            if not is_constant:
                self._varying.update(names)
            if self._wanted is not None:  # Weights too may be asked for.
                missing = (n for n in sources if n in self._wanted and n not in self._seen)
                self.trace.tensors.update(
                    (name, read(name)) for name in missing if name not in _inner(node, part)
                )
        return [
            self.see(name, x) if name else x for name, x in zip(node.output, results, strict=False)
        ]


def _parts(node: onnx.NodeProto, read: Callable[[str], Any]) -> list[onnx.NodeProto]:
    """Return the node itself, or for an If one Identity node for each of its outputs.

    The nodes of the branch were recorded already, so the If only passes their results on.
    """
    if node.op_type != "If" or domain_of(node):
        return [node]
    taken = "then_branch" if read(node.input[0]).all() else "else_branch"
    branch = next(attribute.g for attribute in node.attribute if attribute.name == taken)
    pairs = zip(branch.output, node.output, strict=False)
    return [onnx.helper.make_node("Identity", [a.name], [name]) for a, name in pairs if name]


def _inner(node: onnx.NodeProto, part: onnx.NodeProto) -> Collection[str]:
    """Return the names that `part` reads from inside an If branch, which are now out of scope."""
    return () if part is node else set(part.input) - reads(node)
