"""Chooses the seeded samples of a comparison, and tells whether they were any evidence."""

from collections.abc import Collection, Mapping, Sequence
from math import prod

from tosa_tools.comparison.inputs.domains import Range
from tosa_tools.comparison.inputs.seeding import (
    ranges_by_tosa_trial,
    ranges_by_trial,
    seeded_samples,
    within_recorded,
)
from tosa_tools.comparison.inputs.signal import SignalSearch
from tosa_tools.comparison.io_params import input_params, intended_range
from tosa_tools.comparison.metrics import OutputMetrics
from tosa_tools.comparison.onnx_graphs import varying_tensors
from tosa_tools.comparison.pairing import Pair
from tosa_tools.comparison.runners.ort.runner import OnnxRunner
from tosa_tools.data.coercion import Expected
from tosa_tools.data.samples import Samples
from tosa_tools.errors import UsageError
from tosa_tools.messages import Message, Option
from tosa_tools.spec.types import is_float

_STEPS_WITH_STATES = 20
# The SNR of a quantised output needs about this many values, from at most so many samples.
_ENOUGH_VALUES, _MOST_SAMPLES = 128, 16
_FEWEST_CONSTANT = 8  # Fewer values may be the same in two runs by chance.


def draw_samples(
    pair: Pair, seed: int, count: int | None, states: Mapping[str, str]
) -> tuple[Samples, list[str]]:
    """Draw the samples, and return them with the outputs that no trial's signal reached."""
    shared = {binding.name for binding in pair.bindings.inputs}
    for port in pair.expected:
        if port.fixed is None and port.name not in shared:
            raise UsageError(
                Message(
                    f"the TOSA file has no {port} and does not say what it was fixed to; "
                    "give it, and the other inputs, with ",
                    Option("inputs"),
                )
            )
    limits: dict[str, Range] = {}
    for bindings, graph in pair.files:
        for binding in bindings.inputs:
            if params := input_params(binding, graph):
                limits[binding.name] = intended_range(params)
    # Calibration saw only states that the model itself reaches, and it starts from zeros.
    zeros = pair.recorded_states if pair.is_calibrated else {}
    free = [port for port in pair.expected if port.fixed is None]

    recorded = _recorded_ranges(pair)

    def draw(ranges: Mapping[str, Range]) -> Samples:
        return seeded_samples(free, within_recorded(free, ranges, recorded), limits, zeros, seed, 2)

    varied = [port for port in free if port.name not in zeros and port.name not in states]
    signal = [port for port in varied if is_float(port.dtype)] or varied
    outputs = _varying_outputs(pair, varied), _varying_outputs(pair, signal)
    search = SignalSearch(pair.reference, varied, pair.fixed, *outputs, draw)
    start = _valid_ranges(pair, recorded)
    # A TOSA file's ranges are only guesses, and a run of it fails on an index that is out of range.
    ranges, unreached = search.best(start, {} if pair.source is None else start)
    drawn = [port for port in pair.expected if port.name not in states]
    count = count or (_STEPS_WITH_STATES if states else _usual_count(pair))
    ranges = within_recorded(free, ranges, recorded)
    return seeded_samples(drawn, ranges, limits, zeros, seed, count), unreached


def _recorded_ranges(pair: Pair) -> dict[str, Range]:
    """Return the values of each input for which all the files are right."""
    found: dict[str, Range] = {}
    for binding in (binding for bindings, _ in pair.files for binding in bindings.inputs):
        if ends := binding.port.range:
            low, high = found.get(binding.name, ends)
            found[binding.name] = max(low, ends[0]), min(high, ends[1])
    return found


def _valid_ranges(pair: Pair, recorded: Mapping[str, Range]) -> dict[str, Range]:
    if isinstance(pair.reference, OnnxRunner):
        return ranges_by_trial(pair.expected, pair.reference)
    return ranges_by_tosa_trial(pair.expected, pair.reference, pair.files[0][1], recorded)


def _usual_count(pair: Pair) -> int:
    if not pair.is_quantized:
        return 1
    fewest = min((x.value.size for x in pair.bindings.outputs if x.value.size), default=1)
    return min(-(-_ENOUGH_VALUES // fewest), _MOST_SAMPLES)


def _varying_outputs(pair: Pair, inputs: Sequence[Expected]) -> list[str]:
    """List the reference's outputs that are computed from the values of these inputs."""
    names = [port.name for port in inputs if port.fixed is None and 0 not in port.shape]
    if pair.source is not None:
        varying = varying_tensors(pair.source.graph.node, names)
    else:
        bindings, graph = pair.files[0]
        values = {binding.value for binding in bindings.inputs if binding.name in names}
        for operator in graph.main.operators:
            if operator.is_stateful or values.intersection(operator.inputs):
                values.update(operator.outputs)
        varying = {binding.name for binding in bindings.outputs if binding.value in values}
    return [x.name for x in pair.bindings.outputs if x.value.size and x.name in varying]


def silent_outputs(
    pair: Pair, outputs: Sequence[OutputMetrics], unreached: Collection[str]
) -> tuple[list[str], bool]:
    """List the matching outputs that seeded inputs did not reach, and say if nothing else is left.

    Whole numbers such as lengths are no evidence for a model whose floats are all silent.
    """
    varying = _varying_outputs(pair, pair.expected)
    real = {binding.name for binding in pair.bindings.outputs if is_float(binding.dtype)}
    judged = [output for output in outputs if output.name in varying]
    silent = [
        output.name
        for output in judged
        if output.ok
        and (
            not output.has_signal
            or (output.name in unreached and prod(output.shape) >= _FEWEST_CONSTANT)
        )
    ]
    evidence = [output for output in judged if output.name in real] or judged
    return silent, bool(evidence) and all(output.name in silent for output in evidence)
