"""Finds the ranges that an alarm needs, if it was calibrated on normal data alone."""

from itertools import islice

import numpy as np

from tosa_tools.data.samples import Samples
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.quant_params import Range
from tosa_tools.pipeline.evaluate import Reference
from tosa_tools.quantizer.calibration.observers import Observer
from tosa_tools.quantizer.calibration.probes import mixed
from tosa_tools.quantizer.calibration.running import FloatRunner, run_samples
from tosa_tools.quantizer.probabilities import probability_ranges
from tosa_tools.runtime.ports import Signature

_PROBES, _FIRST_PROBES = 64, 3


def find_anomalies(graph: Graph, reference: Reference) -> Samples | None:
    """Return mixtures of the samples, if they drive a probability where no sample did."""
    probabilities, named = probability_ranges(graph.main), dict(graph.named_outputs())
    if not (names := [name for name in reference.results if named[name] in probabilities]):
        return None
    probes = mixed(reference.samples, _PROBES, Signature.of(graph).states)
    first = list(islice(run_samples(FloatRunner(graph), graph, probes), _FIRST_PROBES))
    results = ((reference.outputs[name], np.array([x[name] for x in first])) for name in names)
    return probes if any(output.signal.is_far_exceeded(x) for output, x in results) else None


def ranges_on(graph: Graph, anomalies: Samples) -> dict[Value, Range]:
    runner, observer = FloatRunner(graph), Observer(graph, has_histograms=False)
    for _ in run_samples(lambda inputs: runner(inputs, observer), graph, anomalies):
        pass
    return dict(Observer.statistics([observer]).ranges)
