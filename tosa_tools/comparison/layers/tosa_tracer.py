"""Runs a TOSA graph so that its labelled values can be observed and replaced."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tosa_tools.comparison.layers import perturbation
from tosa_tools.comparison.layers.groups import TracedNode
from tosa_tools.comparison.layers.labeled import LabeledValue, computed_values, labeled_values
from tosa_tools.comparison.layers.onnx_tracer import Trace
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.provenance import Label, Origin
from tosa_tools.spec.types import Array

Visit = Callable[[LabeledValue, Array], None]  # Receives a tensor's elements, flattened.
Feed = Callable[[Mapping[str, Array]], Sequence[Array]]  # From a sample to the graph's inputs.


class TosaTracer:
    def __init__(self, graph: Graph, feed: Feed) -> None:
        self.graph, self._feed = graph, feed
        self.labeled_values = labeled_values(graph.main)
        self.is_calibrated = bool(graph.record and graph.record.quantize)
        self._program = Program(graph)
        self._perturbed: dict[int, Program] = {}

    def label_by_name(self) -> None:
        """Label each computed value as the tensor of its own name."""
        values = (v for v in computed_values(self.graph.main) if v not in self.graph.main.inputs)
        self.labeled_values = [
            LabeledValue(value, Label(value.name)) for value in values if value.size
        ]

    def run(
        self,
        inputs: Mapping[str, Array],
        visit: Visit,
        forced: Mapping[str, Array] | None = None,
        probe: int | None = None,
    ) -> None:
        """Run the graph, and call `visit` on each labelled value.

        The consumers of a tensor in `forced` get that array instead of the computed one. A `probe`
        number selects a perturbation of the rounding.
        """
        by_value: dict[Value, list[LabeledValue]] = {}
        for labeled in self.labeled_values:
            by_value.setdefault(labeled.value, []).append(labeled)
        perturbed = None if probe is None else perturbation.Perturbation(probe, self.is_calibrated)

        def watch(value: Value, array: Array) -> Array:
            is_forced = False
            for labeled in by_value.get(value, ()):
                visit(labeled, labeled.read(array))
                if forced and not is_forced and labeled.tensor in forced:
                    array, is_forced = labeled.store(forced[labeled.tensor]), True
            if perturbed is None:
                return array
            is_given = is_forced or value.producer is None
            return (
                perturbed.perturb_input(value, array)
                if is_given
                else perturbed.perturb_intermediate(value, array)
            )

        program = self._program_for(probe)
        program.reset()
        pairs = zip(self.graph.main.inputs, self._feed(inputs), strict=True)
        program.execute([watch(value, array) for value, array in pairs], watch=watch)

    def _program_for(self, probe: int | None) -> Program:
        if probe is None or not self.is_calibrated:
            return self._program
        if probe not in self._perturbed:
            main = perturbation.with_other_weights(self.graph.main, probe)
            self._perturbed[probe] = Program(
                replace(self.graph, blocks=[main, *self.graph.blocks[1:]])
            )
        return self._perturbed[probe]

    def trace(
        self,
        inputs: Mapping[str, Array],
        wanted: Collection[str] | None,
        forced: Mapping[str, Array] | None = None,
    ) -> Trace:
        """Run the graph as the reference.

        Each tensor is taken from the first value that holds it.
        """
        tensors: dict[str, Array] = {}

        def keep(labeled: LabeledValue, flat: Array) -> None:
            if wanted is None or labeled.tensor in wanted:
                is_plain = labeled.label.shuffle.is_identity
                tensors.setdefault(
                    labeled.tensor, flat.reshape(labeled.value.shape if is_plain else -1)
                )

        self.run(inputs, keep, forced)
        return Trace(tensors, list(self._steps(tensors)))

    def _steps(self, tensors: Collection[str]) -> Iterable[TracedNode]:
        names: dict[Value, list[Hashable]] = {}
        for labeled in self.labeled_values:
            if labeled.tensor in tensors:
                names.setdefault(labeled.value, []).append(labeled.tensor)
        for value in self.graph.main.inputs:
            yield TracedNode(Origin(value.name, "Input"), (), names.get(value, ()))
        for operator in self.graph.main.operators:
            if results := [value for value in operator.outputs if value.data is None]:
                origin = operator.origin or Origin(results[0].name, operator.kind)
                reads = [names.get(value, [value])[0] for value in operator.inputs]
                yield TracedNode(origin, reads, [k for v in results for k in names.get(v, [v])])


def kinds_behind(labeled: LabeledValue, stops: Collection[Value]) -> set[str]:
    """Return the kinds of the operators between a labelled value and the nearest of `stops`."""
    kinds, pending, seen = set(), [labeled.value], {labeled.value}
    while pending:
        if producer := pending.pop().producer:
            kinds.add(producer.kind)
            fresh = {v for v in producer.inputs if v not in seen and v not in stops}
            seen |= fresh
            pending += fresh
    return kinds


def rounded_for(tensor: Array, holders: Sequence[LabeledValue]) -> Array:
    """Round and clip a tensor so that all `holders` can represent it, the coarsest scale last."""
    for labeled in sorted(holders, key=lambda holder: holder.step):
        if not labeled.is_lossless:
            tensor = np.asarray(labeled.read(labeled.store(tensor)), tensor.dtype)
    return tensor
