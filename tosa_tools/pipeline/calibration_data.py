"""Reads the calibration data, and refuses what cannot vouch for a file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.data.reader import read_samples
from tosa_tools.data.samples import Sample, Samples
from tosa_tools.ir.graph import Block, Graph, Value
from tosa_tools.options import ConvertOptions
from tosa_tools.pipeline.evaluate import Reference
from tosa_tools.quantizer.calibration.folds import RUNS, Folds
from tosa_tools.quantizer.calibration.streams import Stream
from tosa_tools.quantizer.settling import settle
from tosa_tools.runtime.ports import Signature
from tosa_tools.runtime.reading import as_raw_data
from tosa_tools.runtime.states import with_initial_states
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import is_float
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import ConversionError, UsageError, wrong_option
from tosa_tools.support.messages import Message, Option, Placeholder

_FEWEST_SAMPLES = RUNS
_FOR_STEADY_INPUTS = ("constants", "VALUE"), ("states", "OUTPUT")


@dataclass(frozen=True)
class CalibrationData:
    folds: Folds
    is_waived: bool  # No accuracy is asked for, so a fault of the data is only a warning.
    stream: Stream
    warnings: tuple[str, ...] = ()

    @property
    def samples(self) -> Samples:
        """Return real values, in ONNX's layout. States may be left out."""
        return self.stream.samples

    @property
    def fold_of_each_sample(self) -> list[int]:
        return self.folds.by_sample(self.stream.order)

    @property
    def rounds(self) -> int:
        """Return how often the samples go through the user's data."""
        return len(self.samples) // len(self.folds.originals)

    def with_faults(self, faults: Sequence[tuple[str, str]]) -> "CalibrationData":
        """Refuse the data for these faults, each with its remedy."""
        if faults and not self.is_waived:
            start, anyway = "the calibration data cannot vouch for a file (", " writes one anyway):"
            reasons = [Diagnostic("calibration", fault, hint=remedy) for fault, remedy in faults]
            raise ConversionError(Message(start, Option("min_snr", 0), anyway), reasons)
        added = (f"the figures may not hold, since {fault}" for fault, _ in faults)
        return replace(self, warnings=(*self.warnings, *added))

    def as_raw_data(self, graph: Graph) -> "CalibrationData":
        samples = as_raw_data(Signature.of(graph), self.samples, may_clip=False, is_quantized=True)
        return replace(self, stream=replace(self.stream, samples=samples))

    def with_inputs_checked(self, graph: Graph) -> "CalibrationData":
        if (distinct := self.folds.distinct) < _FEWEST_SAMPLES:
            count = (
                f"only {distinct} different samples"
                if distinct > 1
                else "no two samples that differ"
            )
            more = (
                f"give {_FEWEST_SAMPLES} or more to ",
                Option("calibration"),
                ", and best hundreds",
            )
            return self.with_faults([(f"there are {count}", Message(*more))])
        faults = []
        for name in _steady_inputs(graph, self.samples):
            fixing, feeding = (Option(x, {name: Placeholder(y)}) for x, y in _FOR_STEADY_INPUTS)
            remedy = Message("give samples in which it varies, or add ", fixing, " or ", feeding)
            faults.append((f"input '{name}' is the same in every sample", remedy))
        return self.with_faults(faults)

    def with_states_settled(self, graph: Graph, may_cut: bool) -> "CalibrationData":
        stream = settle(graph, self.samples, may_cut)
        remedy = "bound it in the model, with a Clip or a decay"
        growth = f"still grows after {stream.steps:,} steps, so no range can hold it"
        faults = [(f"state '{name}' {growth}", remedy) for name in stream.growing]
        return replace(self, stream=stream).with_faults(faults)

    def with_outputs_checked(self, graph: Graph, reference: Reference) -> "CalibrationData":
        """Refuse an output that never varied, such as an alarm that was never on."""
        if self.folds.distinct < _FEWEST_SAMPLES:
            return self
        rounded, faults = _computed_from_floats(graph.main), []
        remedy = Message("add samples that change it, or leave it out with ", Option("outputs"))
        for name, value in graph.named_outputs():
            is_judged = name in reference.results and not reference.roles[name].is_count
            is_judged &= value in rounded
            if is_judged and (steady := reference.outputs[name].signal.steady).any():
                what = "output" if steady.all() else f"element {steady.argmax()} of output"
                faults.append((f"{what} '{name}' is the same in every sample", remedy))
        return self.with_faults(faults)


def read_calibration(graph: Graph, options: ConvertOptions) -> CalibrationData:
    expected, is_waived = Signature.of(graph).expected, not options.required_snr
    try:
        samples = read_samples(
            expected, options.calibration, options.states, needs_scale=not is_waived
        )
    except UsageError as error:
        raise wrong_option("calibration", error.headline) from None
    folds = Folds.of(samples if options.cpu else _finite(samples), _shares_weights(graph))
    samples = with_initial_states(samples, options.states)
    return CalibrationData(folds, is_waived, Stream(samples, range(len(samples))))


def with_missing_values(samples: Samples) -> set[str]:
    """Name the inputs that hold a NaN or an infinity, which only the CPU can take."""
    return {name for sample in samples for name in _not_finite(sample)}


def _not_finite(sample: Sample) -> list[str]:
    floats = {name: x for name, x in sample.arrays.items() if is_float(x.dtype)}
    return [name for name, x in floats.items() if not np.isfinite(x).all()]


def _finite(samples: Samples) -> Iterator[Sample]:
    for sample in samples:
        for name in _not_finite(sample):
            raise wrong_option("calibration", f"input '{name}' is not finite in {sample.name}")
        yield sample


def _steady_inputs(graph: Graph, samples: Samples) -> list[str]:
    block, states = graph.main, Signature.of(graph).states
    used, first = {*block.users(), *block.outputs}, next(iter(samples)).arrays
    ports = (x for x in Signature.of(graph).inputs if x.value.size and x.value in used)
    floats = (port.name for port in ports if is_float(port.real_dtype))
    steady = [name for name in floats if name not in states]
    for sample in samples:
        if not (steady := [x for x in steady if np.array_equal(sample.arrays[x], first[x])]):
            break
    return steady


def _computed_from_floats(block: Block) -> set[Value]:
    found = {value for value in block.inputs if value.dtype.is_float}
    for operator in block.operators:
        if operator.output.dtype.is_float or not found.isdisjoint(operator.inputs):
            found.update(operator.outputs)
    return found


def _shares_weights(graph: Graph) -> bool:
    """Return whether some weights are applied at several positions of one sample."""
    products = (op for op in graph.operators() if op.has(Trait.CONVOLUTION) or op.kind == "MATMUL")
    return any(op.output.size > op.output.shape[-1] for op in products)
