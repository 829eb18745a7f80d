"""Measures a calibrated model against the float one."""

import math
from collections.abc import Mapping

import numpy as np

from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.provenance import Port, Record
from tosa_tools.quantizer.calibration import Progress, Series, not_finite, with_states, zero_states
from tosa_tools.quantizer.grids import Grid
from tosa_tools.spec.types import Array


def _grids(values: list[Value], ports: Mapping[str, Port]) -> dict[str, Grid]:
    return {
        value.name: Grid(value.dtype, port.scale, port.zero_point or 0)
        for value in values
        if (port := ports[value.name]).scale is not None
    }


def signal_to_noise(
    reference: Graph, quantised: Graph, record: Record, samples: Series, progress: Progress
) -> dict[str, float]:
    """In dB, for each output, over all samples. Both graphs are sealed."""
    exact, integer = Program(reference), Program(quantised)
    entering = _grids(quantised.main.inputs, record.inputs)
    leaving = _grids(quantised.main.outputs, record.outputs)

    def run(real: dict[str, Array]) -> Mapping[str, Array]:
        stored = integer.run(
            {n: entering[n].store(x) if n in entering else x for n, x in real.items()}
        )
        return {n: leaving[n].read(x) if n in leaving else x for n, x in stored.items()}

    zeros = zero_states(reference, record.states)
    totals = {value.name: np.zeros(2) for value in quantised.main.outputs}
    both = (with_states(samples, zeros, side, record.states) for side in (exact.run, run))
    for done, (wanted, got) in enumerate(zip(*both, strict=True), 1):
        for name, total in totals.items():
            signal = wanted[name].astype(np.float64)
            if not np.isfinite(signal).all():
                raise not_finite(name, done - 1)
            total += np.square(signal).sum(), np.square(got[name].astype(np.float64) - signal).sum()
        progress(done, len(samples))
    return {
        name: 10 * math.log10(max(signal, 1e-300) / noise) if noise else math.inf
        for name, (signal, noise) in totals.items()
    }
