"""Runs a TOSA graph so that the tensors it holds can be seen, and replaced."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tosa_tools.comparison.layers import perturbation
from tosa_tools.comparison.layers.groups import TracedNode
from tosa_tools.comparison.layers.labeled import LabeledValue, computed_values, labeled_sites
from tosa_tools.comparison.layers.onnx_tracer import Trace
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.provenance import Label, Origin
from tosa_tools.spec.types import Array

Visit = Callable[[LabeledValue, Array], None]  # Is shown a tensor's elements, flat.
Feed = Callable[[Mapping[str, Array]], Sequence[Array]]  # From a sample to the graph's inputs.


class TosaTracer:
    def __init__(self, graph: Graph, feed: Feed) -> None:
        self.graph, self._feed = graph, feed
        self.sites = labeled_sites(graph.main)
        self.is_calibrated = bool(graph.record and graph.record.quantize)
        self._program = Program(graph)
        self._perturbed: dict[int, Program] = {}

    def name_sites(self) -> None:
        """Makes each value stand for the tensor of its own name."""
        values = (v for v in computed_values(self.graph.main) if v not in self.graph.main.inputs)
        self.sites = [LabeledValue(value, Label(value.name)) for value in values if value.size]

    def run(
        self,
        inputs: Mapping[str, Array],
        visit: Visit,
        forced: Mapping[str, Array] | None = None,
        probe: int | None = None,
    ) -> None:
        """Readers get `forced` in place of what was computed. A `probe` rounds in another way."""
        sites: dict[Value, list[LabeledValue]] = {}
        for site in self.sites:
            sites.setdefault(site.value, []).append(site)
        perturbed = None if probe is None else perturbation.Perturbation(probe, self.is_calibrated)

        def watch(value: Value, array: Array) -> Array:
            is_forced = False
            for site in sites.get(value, ()):
                visit(site, site.read(array))
                if forced and not is_forced and site.tensor in forced:
                    array, is_forced = site.store(forced[site.tensor]), True
            if perturbed is None:
                return array
            is_given = is_forced or value.producer is None
            return perturbed.given(value, array) if is_given else perturbed.hidden(value, array)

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
        """As a reference. The first value that holds a tensor speaks for it."""
        tensors: dict[str, Array] = {}

        def keep(site: LabeledValue, flat: Array) -> None:
            if wanted is None or site.tensor in wanted:
                is_plain = site.label.shuffle.is_identity
                tensors.setdefault(site.tensor, flat.reshape(site.value.shape if is_plain else -1))

        self.run(inputs, keep, forced)
        return Trace(tensors, list(self._steps(tensors)))

    def _steps(self, tensors: Collection[str]) -> Iterable[TracedNode]:
        names: dict[Value, list[Hashable]] = {}
        for site in self.sites:
            if site.tensor in tensors:
                names.setdefault(site.value, []).append(site.tensor)
        for value in self.graph.main.inputs:
            yield TracedNode(Origin(value.name, "Input"), (), names.get(value, ()))
        for operator in self.graph.main.operators:
            if results := [value for value in operator.outputs if value.data is None]:
                origin = operator.origin or Origin(results[0].name, operator.kind)
                reads = [names.get(value, [value])[0] for value in operator.inputs]
                yield TracedNode(origin, reads, [k for v in results for k in names.get(v, [v])])


def kinds_behind(site: LabeledValue, stops: Collection[Value]) -> set[str]:
    """The kinds of operator between a site and the nearest of `stops`."""
    kinds, pending, seen = set(), [site.value], {site.value}
    while pending:
        if producer := pending.pop().producer:
            kinds.add(producer.kind)
            fresh = {v for v in producer.inputs if v not in seen and v not in stops}
            seen |= fresh
            pending += fresh
    return kinds


def rounded_for(tensor: Array, sites: Sequence[LabeledValue]) -> Array:
    """The tensor as all these values can hold it: within each range, and on the coarsest grid."""
    for site in sorted(sites, key=lambda site: site.step):
        if not site.is_lossless:
            tensor = np.asarray(site.read(site.store(tensor)), tensor.dtype)
    return tensor
