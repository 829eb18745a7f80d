"""Runs the reference and the candidate on each sample, and accumulates every layer's metrics.

A layer's own error is measured with each compared tensor replaced by ("forced" to) the reference's.
Where a quantised value cannot hold that tensor exactly, the reference is run again on the rounded
tensors, so that each layer starts from the same numbers in both models.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tosa_tools.comparison.layers.groups import Group, find_groups
from tosa_tools.comparison.layers.labeled import LabeledValue
from tosa_tools.comparison.layers.matching import match_tensors
from tosa_tools.comparison.layers.metrics import Layer, Noise, distance
from tosa_tools.comparison.layers.onnx_tracer import OnnxTracer, Trace
from tosa_tools.comparison.layers.perturbation import PROBES
from tosa_tools.comparison.layers.report import LayerReport, Skipped
from tosa_tools.comparison.layers.tolerance import LayerTolerance
from tosa_tools.comparison.layers.tosa_tracer import TosaTracer, kinds_behind, rounded_for
from tosa_tools.comparison.tolerance import Policy
from tosa_tools.errors import ExecutionError
from tosa_tools.ir.graph import Value
from tosa_tools.ir.provenance import Origin
from tosa_tools.spec.types import Array

_KEPT_ARRAYS = 6

Inputs = Mapping[str, Array]
Severity = tuple[bool, float]


@dataclass
class _OwnError:
    """Holds a layer's error on one sample, when the layer is given the reference's inputs."""

    noise: Noise
    saturated: int
    excess: Array | None  # The error beyond the tolerance. None if all elements are within it.


@dataclass
class _Sample:
    name: str
    inputs: Inputs
    tensors: dict[str, Array]
    forced: dict[str, Array] = field(default_factory=dict)
    expected: dict[str, Array] = field(default_factory=dict)  # The reference, on forced inputs.
    own: dict[str, _OwnError] = field(default_factory=dict)


class Search:
    def __init__(
        self,
        reference: OnnxTracer | TosaTracer,
        candidate: TosaTracer,
        policy: Policy,
        outputs: list[LabeledValue],
    ) -> None:
        """Set up the search.

        `outputs` labels the candidate's outputs, in case its file does not.
        """
        self.reference, self._candidate = reference, candidate
        self._policy, self._outputs = policy, outputs
        self._tracers = [x for x in (candidate, reference) if isinstance(x, TosaTracer)]
        self._is_calibrated = any(tracer.is_calibrated for tracer in self._tracers)
        # Against a float reference, a calibrated model rounds each tensor once. Otherwise the
        # reference and the candidate may each round it.
        self._rounds_once = sum(tracer.is_calibrated for tracer in self._tracers) == 1
        self._labeled_values: dict[str, list[LabeledValue]] = {}
        self._layers: dict[str, Layer] = {}
        self._tolerances: dict[str, LayerTolerance] = {}
        self._nodes: dict[Origin, None] = {}  # The reference's nodes, in the order that they ran.
        self._worst: dict[str, Severity] = {}
        self._arrays: dict[str, tuple[Array, Array]] = {}
        self._shown: list[str] = []
        self._warnings: dict[str, None] = {}
        self.worst_inputs: dict[str, Inputs] = {}  # For each layer that failed on a sample.

    def add(self, name: str, inputs: Inputs) -> None:
        with np.errstate(all="ignore"):
            if not self._labeled_values:
                self._match(inputs)
            trace = self.reference.trace(inputs, self._labeled_values)
            sample = _Sample(name, inputs, self._admit(trace))
            self._run_own(sample)
            self._judge(sample)
            totals: dict[str, Noise] = {}
            self._candidate.run(inputs, partial(self._see_plain, sample, totals))
            for tensor, noise in totals.items():
                self._layers[tensor].total.add(noise)

    def _match(self, inputs: Inputs) -> None:
        warnings = match_tensors(self.reference, self._candidate, inputs, self._outputs)
        self._warnings.update(dict.fromkeys(warnings))
        for tracer in self._tracers:
            for labeled in tracer.labeled_values:
                self._labeled_values.setdefault(labeled.tensor, []).append(labeled)

    def _admit(self, trace: Trace) -> dict[str, Array]:
        """Return the tensors that can be compared, and add a layer for each new one.

        A later sample can bring new tensors by taking another branch.
        """
        self._nodes.update((step.origin, None) for step in trace.steps)
        if not trace.tensors.keys() <= self._layers.keys():
            stops = {x.value for x in self._candidate.labeled_values if x.tensor in trace.tensors}
            for name, group in find_groups(trace.steps, trace.tensors).items():
                if name not in self._layers:
                    self._add_layer(group, trace.tensors[name], stops)
        layers = self._layers
        return {n: x for n, x in trace.tensors.items() if n in layers and not layers[n].problem}

    def _add_layer(self, group: Group, tensor: Array, stops: set[Value]) -> None:
        labeled_values = self._labeled_values[group.tensor]
        layer = self._layers[group.tensor] = Layer(group, tensor.shape)
        layer.step = max(labeled.step for labeled in labeled_values) or None
        if sizes := {labeled.value.size for labeled in labeled_values} - {tensor.size}:
            layer.problem = f"{min(sizes)} elements, expected {tensor.size}"
        kinds = set().union(*(kinds_behind(labeled, stops) for labeled in labeled_values))
        self._tolerances[group.tensor] = LayerTolerance.of(
            group, self._policy, layer.step or 0, kinds, self._rounds_once
        )

    def _run_own(self, sample: _Sample) -> None:
        tensors = sample.expected = sample.tensors
        sample.forced = {
            name: rounded_for(x, self._labeled_values[name]) for name, x in tensors.items()
        }
        try:
            if any(sample.forced[name] is not x for name, x in tensors.items()):
                sample.expected = self.reference.trace(
                    sample.inputs, tensors, sample.forced
                ).tensors
            self._candidate.run(sample.inputs, partial(self._see_own, sample), sample.forced)
        except ExecutionError as error:
            self._warnings[f"some layers cannot run on the reference's tensors: {error}"] = None

    def _see_own(self, sample: _Sample, labeled: LabeledValue, got: Array) -> None:
        if (expected := sample.expected.get(labeled.tensor)) is None:
            return
        forced = sample.forced[labeled.tensor]
        siblings = self._layers[labeled.tensor].group.steps[-1].writes
        if forced is not expected and any(name in sample.own for name in siblings):
            # This may be made from another form or output of the node, which is already forced.
            is_closer = distance(forced, got) < distance(expected, got)
            expected = np.where(is_closer, forced.ravel(), expected.ravel())
        wanted = labeled.saturated(expected)
        excess = self._tolerances[labeled.tensor].excess(expected, wanted, got)
        beyond = int((distance(expected, wanted) > labeled.step).sum()) if labeled.step else 0
        own = _OwnError(Noise.of(expected, got), beyond, excess if excess.any() else None)
        if known := sample.own.get(labeled.tensor):  # Of several values, keep the worst.
            own.noise = min(own.noise, known.noise, key=lambda noise: noise.snr_db)
            own.saturated = max(own.saturated, known.saturated)
            if known.excess is not None:
                own.excess = np.maximum(excess, known.excess)
        sample.own[labeled.tensor] = own

    def _judge(self, sample: _Sample) -> None:
        # Quantised weights add error to every sample, so a calibrated model sums over all samples.
        suspects = {
            name
            for name, own in sample.own.items()
            if (own.excess is not None or self._is_calibrated)
            and not self._tolerances[name].is_exact
        }
        spreads = self._spreads(sample, suspects) if suspects else {}
        for name in sample.own:
            self._add_own(sample, name, spreads.get(name))
        # A layer's rank rises only on its worst sample so far, whose arrays are then at hand.
        ranked = sorted(self._worst, key=self._worst.__getitem__, reverse=True)
        self._shown = [name for name in ranked[:_KEPT_ARRAYS] if self._worst[name][1] > -math.inf]
        self._arrays = {n: pair for n, pair in self._arrays.items() if n in self._shown}

    def _add_own(self, sample: _Sample, name: str, spread: Array | None) -> None:
        layer, own = self._layers[name], sample.own[name]
        found, explained = self._tolerances[name].weigh(sample.expected[name], own.excess, spread)
        if self._is_calibrated or found > explained:
            layer.excess += found
            layer.explained += explained
        layer.own = layer.own or Noise()
        layer.own.add(own.noise)
        layer.saturated += own.saturated
        severity = found > explained, -own.noise.snr_db
        if name not in self._worst or severity > self._worst[name]:
            self._worst[name], layer.worst_sample = severity, sample.name
            self._arrays.pop(name, None)
            if found > explained:
                self.worst_inputs[name] = sample.inputs

    def _spreads(self, sample: _Sample, suspects: set[str]) -> dict[str, Array]:
        """Measure how far each element of the suspect layers moves when rounding is perturbed."""
        spreads: dict[str, Array] = {}
        baseline: dict[LabeledValue, Array] = {}

        def see(labeled: LabeledValue, got: Array) -> None:
            if labeled.tensor in suspects and baseline.setdefault(labeled, got) is not got:
                moved = distance(baseline[labeled], got)
                spreads[labeled.tensor] = np.maximum(moved, spreads.get(labeled.tensor, 0))

        for tracer in self._tracers:
            for probe in (None, *range(PROBES)):
                with suppress(ExecutionError):  # A perturbed index may be out of range.
                    tracer.run(sample.inputs, see, sample.forced, probe)
        return spreads

    def _see_plain(
        self, sample: _Sample, totals: dict[str, Noise], labeled: LabeledValue, got: Array
    ) -> None:
        name = labeled.tensor
        if (reference := sample.tensors.get(name)) is None:
            return
        layer, noise = self._layers[name], Noise.of(reference, got)
        totals[name] = min(noise, totals.get(name, noise), key=lambda each: each.snr_db)
        if noise.snr_db < math.inf and not layer.drifts:
            excess = self._tolerances[name].excess(reference, labeled.saturated(reference), got)
            layer.drifts = bool(excess.any())
        if name in self._shown and name not in self._arrays:
            self._arrays[name] = reference, got.reshape(reference.shape)

    def report(self) -> LayerReport:
        order = {origin: index for index, origin in enumerate(self._nodes)}
        layers = sorted(self._layers.values(), key=lambda x: order[x.group.steps[-1].origin])
        leads = {layer.group.lead for layer in layers}
        hosts = {step.origin: layer.node for layer in layers[::-1] for step in layer.group.steps}
        skipped = [
            Skipped(origin, "fused" if origin in hosts else "folded", hosts.get(origin))
            for origin in self._nodes
            if origin not in leads and origin.op_type not in ("Constant", "Input")
        ]
        is_quantized = any(
            layer.step or self._tolerances[layer.tensor].policy.is_quantized for layer in layers
        )
        arrays = {name: self._arrays[name] for name in self._shown if name in self._arrays}
        return LayerReport(layers, skipped, is_quantized, arrays, list(self._warnings))
