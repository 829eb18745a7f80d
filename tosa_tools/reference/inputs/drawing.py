"""Draws seeded samples that are valid for a reference, and that let a signal through it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx

from tosa_tools.data.coercion import Expected
from tosa_tools.data.samples import Samples
from tosa_tools.reference.inputs.domains import Range
from tosa_tools.reference.inputs.input_ranges import SignalSearch
from tosa_tools.reference.inputs.seeding import (
    ranges_by_tosa_trial,
    ranges_by_trial,
    seeded_samples,
    within_recorded,
)
from tosa_tools.reference.onnx_graphs import varying_tensors
from tosa_tools.reference.ort.runner import OnnxRunner
from tosa_tools.runtime.io_params import input_params, intended_range
from tosa_tools.runtime.ports import Signature
from tosa_tools.runtime.runners import Runner
from tosa_tools.spec.types import is_float


@dataclass(frozen=True)
class Drawing:
    reference: Runner  # It runs `source`, or else the first of the files.
    expected: Sequence[Expected]
    files: Sequence[Signature]  # The samples stay within what these can hold.
    source: onnx.ModelProto | None = None

    def samples(self, seed: int, count: int, states: Collection[str]) -> tuple[Samples, list[str]]:
        """Draw all inputs but the states. Also name the outputs that no trial's signal reached."""
        limits: dict[str, Range] = {
            port.name: intended_range(params)
            for file in self.files
            for port in file.inputs
            if (params := input_params(port, file.graph))
        }
        # Calibration saw only states that the model itself reaches, and it starts from zeros.
        is_calibrated = any(file.record.quantize for file in self.files)
        zeros = {n: x for file in self.files if is_calibrated for n, x in file.states.items()}
        free, recorded = [x for x in self.expected if x.fixed is None], self._recorded_ranges()
        fixed = {port.name: port.fixed for port in self.expected if port.fixed is not None}

        def draw(
            ranges: Mapping[str, Range], ports: Sequence[Expected] = free, n: int = 2
        ) -> Samples:
            valid = within_recorded(free, ranges, recorded)
            return seeded_samples(ports, valid, limits, zeros, seed, n)

        varied = [port for port in free if port.name not in zeros and port.name not in states]
        signal = [port for port in varied if is_float(port.dtype)] or varied
        outputs = self.varying_outputs(varied), self.varying_outputs(signal)
        search = SignalSearch(self.reference, varied, fixed, *outputs, draw)
        if isinstance(self.reference, OnnxRunner):
            start = ranges_by_trial(self.expected, self.reference)
            ranges, unreached = search.best(start, start)
        else:
            # These ranges are only guesses, and a run fails on an index that is out of range.
            start = ranges_by_tosa_trial(
                self.expected, self.reference, self.files[0].graph, recorded
            )
            ranges, unreached = search.best(start, {})
        return draw(ranges, [x for x in self.expected if x.name not in states], count), unreached

    def _recorded_ranges(self) -> dict[str, Range]:
        """Return the values of each input for which all the files are right."""
        found: dict[str, Range] = {}
        for port in (port for file in self.files for port in file.inputs):
            if ends := port.range:
                low, high = found.get(port.name, ends)
                found[port.name] = max(low, ends[0]), min(high, ends[1])
        return found

    def varying_outputs(self, inputs: Sequence[Expected]) -> list[str]:
        """List the reference's outputs that are computed from the values of these inputs."""
        names = [port.name for port in inputs if port.fixed is None and 0 not in port.shape]
        if self.source is not None:
            varying = varying_tensors(self.source.graph.node, names)
        else:
            values = {port.value for port in self.files[0].inputs if port.name in names}
            for operator in self.files[0].graph.main.operators:
                if operator.is_stateful or values.intersection(operator.inputs):
                    values.update(operator.outputs)
            varying = {port.name for port in self.files[0].outputs if port.value in values}
        return [x.name for x in self.files[-1].outputs if x.value.size and x.name in varying]
