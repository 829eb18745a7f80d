"""Measures a calibrated graph against the float one."""

from collections.abc import Mapping

import numpy as np

from tosa_tools.data.samples import Progress, Samples
from tosa_tools.data.snr import SignalToNoise
from tosa_tools.data.stored import coerce_inputs
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Record
from tosa_tools.quantizer.calibration.running import require_finite, run_samples
from tosa_tools.spec.types import Array


def measure_snr(
    reference: Graph, quantized: Graph, samples: Samples, progress: Progress
) -> dict[str, float]:
    """Return each output's signal-to-noise ratio in dB. Both graphs are finalised."""
    exact, integer, record = Program(reference), Program(quantized), quantized.record or Record()

    def run_float(real: Mapping[str, Array]) -> dict[str, Array]:
        return exact.run(coerce_inputs(reference, real))

    def run_integer(real: Mapping[str, Array]) -> dict[str, Array]:
        stored = {
            n: p.quantize(x) if (p := record.inputs[n].params) else x for n, x in real.items()
        }
        outputs = integer.run(coerce_inputs(quantized, stored)).items()
        return {n: p.dequantize(x) if (p := record.outputs[n].params) else x for n, x in outputs}

    totals = {value.name: SignalToNoise() for value in quantized.main.outputs}
    both = (run_samples(run, reference, samples) for run in (run_float, run_integer))
    for index, (wanted, got) in enumerate(zip(*both, strict=True)):
        require_finite(wanted, index)
        for name, total in totals.items():
            signal = wanted[name].astype(np.float64)
            total.add(SignalToNoise.of(signal, got[name].astype(np.float64) - signal))
        progress(index + 1, len(samples))
    return {name: total.db for name, total in totals.items()}
