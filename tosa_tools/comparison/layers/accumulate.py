"""Runs the reference and the candidate on each sample, and accumulates every layer's metrics.

A layer's own error is measured with each compared tensor replaced by ("forced" to) the reference's.
Where a quantised value cannot hold that tensor exactly, the reference goes on with the rounded
tensor too, so that each layer starts from the same numbers in both models.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tosa_tools.comparison.layers.checks import Check
from tosa_tools.comparison.layers.compared import ComparedValues
from tosa_tools.comparison.layers.deviations import PerturbedRuns
from tosa_tools.comparison.layers.matching import match_tensors
from tosa_tools.comparison.layers.metrics import Layer
from tosa_tools.comparison.layers.report import LayerReport, Skipped
from tosa_tools.comparison.layers.tosa_tracer import TosaTracer
from tosa_tools.comparison.tolerance import Policy
from tosa_tools.ir.provenance import Origin
from tosa_tools.metrics.errors import TensorError, distance
from tosa_tools.reference.layers import find_groups
from tosa_tools.reference.tracing import OnnxTracer, Trace
from tosa_tools.runtime.labeled import LabeledValue, rounded_for
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError, NoReferenceError

_KEPT_ARRAYS = 6

Inputs = Mapping[str, Array]
Severity = tuple[bool, float]


@dataclass
class _Forced:
    """Holds one run of both models on the reference's tensors."""

    expected: Mapping[str, Array]
    forced: Mapping[str, Array]
    checks: list[Check] = field(default_factory=list)
    passed_on: list[Check] = field(default_factory=list)  # No operator computes these.


def _without_poles(expected: Array, plain: Array, labeled: LabeledValue, stored: Array) -> Array:
    """Accept any integer where only the rounding of a layer's inputs has made it divide by 0."""
    if not labeled.step or expected.dtype.kind != "f" or np.isfinite(expected).all():
        return expected
    at_pole = ~np.isfinite(expected) & np.isfinite(plain).reshape(expected.shape)
    return np.where(at_pole, labeled.read(stored).reshape(expected.shape), expected)


class Accumulator:
    def __init__(
        self,
        reference: OnnxTracer | TosaTracer,
        candidate: TosaTracer,
        policy: Policy,
        is_calibrated: bool,
        output_steps: Mapping[str, float],
    ) -> None:
        """Set up the search. `is_calibrated` means that the two round in different places."""
        self.reference, self._candidate = reference, candidate
        self._policy, self._is_calibrated = policy, is_calibrated
        self._output_steps = output_steps
        self._values = ComparedValues((), (), policy, is_calibrated, output_steps)
        self._wanted: set[str] = set()
        self._outputs = {labeled.tensor for labeled in candidate.outputs}
        self._layers: dict[str, Layer] = {}
        self._nodes: dict[Origin, None] = {}  # The reference's nodes, in the order that they ran.
        self._worst: dict[str, Severity] = {}
        self._arrays: dict[str, tuple[Array, Array]] = {}
        self._shown: list[str] = []
        self._warnings: dict[str, None] = {}
        self._samples = 0
        self.worst_inputs: dict[str, Inputs] = {}  # For each layer that failed on a sample.

    def add(self, name: str, inputs: Inputs) -> None:
        with np.errstate(all="ignore"):
            if not self._samples:
                self._match(inputs)
            self._samples += 1
            trace = self.reference.trace(inputs, self._wanted)
            tensors = self._admit(trace)
            self._judge(name, inputs, tensors)
            totals: dict[str, TensorError] = {}
            self._candidate.run(inputs, partial(self._see_plain, tensors, totals))
            for tensor, noise in totals.items():
                self._layers[tensor].total.add(noise)

    def _match(self, inputs: Inputs) -> None:
        reference, candidate = self.reference, self._candidate
        warnings = match_tensors(reference, candidate, inputs, self._is_calibrated)
        self._warnings.update(dict.fromkeys(warnings))
        theirs = reference.labeled_values if isinstance(reference, TosaTracer) else []
        ours = candidate.labeled_values
        self._values = ComparedValues(
            ours, theirs, self._policy, self._is_calibrated, self._output_steps
        )
        self._wanted = {labeled.tensor for labeled in ours}

    def _admit(self, trace: Trace) -> dict[str, Array]:
        """Return the tensors that can be compared, and add a layer for each new one.

        A later sample can bring new tensors by taking another branch.
        """
        self._nodes.update((step.origin, None) for step in trace.steps)
        layers, tensors = self._layers, trace.tensors
        if not tensors.keys() <= layers.keys():
            groups = {n: g for n, g in find_groups(trace.steps, tensors).items() if n not in layers}
            self._values.add(groups)
            for name, group in groups.items():
                holders = self._values.holders(name)
                layer = layers[name] = Layer(group, tensors[name].shape)
                layer.step = max(labeled.step for labeled in holders) or None
                if sizes := {labeled.tensor_size for labeled in holders} - {tensors[name].size}:
                    layer.problem = f"{min(sizes)} elements, expected {tensors[name].size}"
        return {
            name: x for name, x in tensors.items() if name in layers and not layers[name].problem
        }

    def _force(
        self, tensors: Mapping[str, Array], is_careful: bool, name: str, tensor: Array
    ) -> Array | None:
        if name not in tensors or tensor.size != tensors[name].size:
            return None
        holders = self._values.holders(name)
        if is_careful and name not in self._outputs and any(x.overflows(tensor) for x in holders):
            return None  # It is judged as part of the layers after it.
        return tensor if name in self._values.bypassed else rounded_for(tensor, holders)

    def _run_forced(self, inputs: Inputs, tensors: dict[str, Array], is_careful: bool) -> _Forced:
        """Run both models on the reference's tensors. A careful run leaves out huge ones."""
        run = _Forced(tensors, tensors)

        def see(labeled: LabeledValue, stored: Array) -> None:
            if (name := labeled.tensor) in run.forced:
                compared, checks = self._values.by_labeled[labeled], run.checks
                if (earlier := compared.earlier) and earlier.tensor in run.forced:
                    stored = earlier.store(earlier.part_of(run.forced[earlier.tensor]))
                    checks = run.passed_on
                expected, plain, forced = (
                    labeled.part_of(each[name]) for each in (run.expected, tensors, run.forced)
                )
                expected = _without_poles(expected, plain, labeled, stored)
                checks.append(Check(compared, stored, expected, forced))

        try:
            if not all(x.is_lossless for name in tensors for x in self._values.holders(name)):
                force = partial(self._force, tensors, is_careful)
                trace = self.reference.trace(inputs, tensors, force)
                run.expected = trace.tensors
                run.forced = {name: x for name, x in trace.forced.items() if name in run.expected}
            self._candidate.run(inputs, see, run.forced)
        except (ExecutionError, NoReferenceError) as error:
            if not is_careful:
                return self._run_forced(inputs, tensors, is_careful=True)
            self._warnings[f"some layers cannot run on the reference's tensors: {error}"] = None
        return run

    def _judge(self, sample: str, inputs: Inputs, tensors: dict[str, Array]) -> None:
        run = self._run_forced(inputs, tensors, is_careful=False)
        other = self.reference if isinstance(self.reference, TosaTracer) else None
        unrounded = {x: run.expected[x] for x in self._values.substitutes & run.forced.keys()}
        perturbed = {**run.forced, **unrounded}
        PerturbedRuns(self._candidate, other, inputs, run.expected, perturbed).add_to(run.checks)
        by_tensor: dict[str, list[Check]] = {}
        for check in run.checks + run.passed_on:
            by_tensor.setdefault(check.compared.labeled.tensor, []).append(check)
        for name, found in by_tensor.items():
            self._add_own(self._layers[name], found, sample, inputs)
        for name in run.forced.keys() - by_tensor.keys():
            self._layers[name].elements += tensors[name].size
            self._layers[name].masked_out += tensors[name].size
        # A layer's rank rises only on its worst sample so far, whose arrays are then at hand.
        ranked = sorted(self._worst, key=self._worst.__getitem__, reverse=True)
        self._shown = [name for name in ranked[:_KEPT_ARRAYS] if self._worst[name][1] > -math.inf]
        self._arrays = {n: pair for n, pair in self._arrays.items() if n in self._shown}

    def _add_own(self, layer: Layer, checks: list[Check], sample: str, inputs: Inputs) -> None:
        """Add a layer's error on one sample. Of several values that hold it, the worst counts."""
        noises, saturated, masked_out = [], 0, 0
        for check in checks:
            labeled, expected = check.compared.labeled, check.expected
            noises.append(TensorError.of(expected, labeled.read(check.stored)))
            if labeled.step:
                beyond = distance(expected, labeled.saturated(expected)) > labeled.step
                saturated = max(saturated, int(beyond.sum()))
            masked_out = max(masked_out, check.masked_out)
        noise = min(noises, key=lambda each: each.snr_db)
        fails = not all(check.is_within_tolerance for check in checks)
        layer.own = layer.own or TensorError()
        layer.own.add(noise)
        layer.saturated += saturated
        layer.elements += checks[0].stored.size
        layer.masked_out += masked_out
        layer.failed_samples += fails
        severity, name = (fails, -noise.snr_db), layer.tensor
        if name not in self._worst or severity > self._worst[name]:
            self._worst[name], layer.worst_sample = severity, sample
            self._arrays.pop(name, None)
            if fails:
                self.worst_inputs[name] = inputs

    def _see_plain(
        self,
        tensors: Mapping[str, Array],
        totals: dict[str, TensorError],
        labeled: LabeledValue,
        stored: Array,
    ) -> None:
        name = labeled.tensor
        if name not in tensors:
            return
        layer, got = self._layers[name], labeled.read(stored)
        reference = labeled.part_of(tensors[name])
        noise = TensorError.of(reference, got)
        totals[name] = min(noise, totals.get(name, noise), key=lambda each: each.snr_db)
        if noise.snr_db < math.inf and not layer.drifts:
            tolerance = self._values.by_labeled[labeled].tolerance
            layer.drifts = bool(
                tolerance.excess(reference, labeled.saturated(reference), got).any()
            )
        if name in self._shown and name not in self._arrays:
            self._arrays[name] = reference, got.reshape(reference.shape)

    def report(self) -> LayerReport:
        values = self._values.by_labeled.values()
        for compared in values:
            if compared.systematic:
                layer = self._layers[compared.labeled.tensor]
                layer.gain = compared.systematic.gain if layer.gain is None else layer.gain
                layer.offset = compared.systematic.offset if layer.offset is None else layer.offset
        order = {origin: index for index, origin in enumerate(self._nodes)}
        layers = sorted(self._layers.values(), key=lambda x: order[x.group.steps[-1].origin])
        leads = {layer.group.lead for layer in layers}
        hosts = {step.origin: layer.node for layer in layers[::-1] for step in layer.group.steps}
        skipped = [
            Skipped(origin, "fused" if origin in hosts else "folded", hosts.get(origin))
            for origin in self._nodes
            if origin not in leads and origin.op_type not in ("Constant", "Input")
        ]
        is_quantized = self._is_calibrated or any(x.tolerance.policy.is_quantized for x in values)
        arrays = {name: self._arrays[name] for name in self._shown if name in self._arrays}
        warnings = list(self._warnings)
        return LayerReport(layers, skipped, is_quantized, arrays, warnings, samples=self._samples)
