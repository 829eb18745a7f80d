"""Runs the layer-by-layer comparison of a reference and a candidate over all samples."""

from collections.abc import Mapping
from pathlib import Path

from tosa_tools.comparison.layers.accumulate import Accumulator
from tosa_tools.comparison.layers.report import LayerReport
from tosa_tools.comparison.layers.tosa_tracer import TosaTracer
from tosa_tools.comparison.pairing import Pair
from tosa_tools.comparison.tolerance import Policy, is_quantized
from tosa_tools.data.samples import Samples
from tosa_tools.ir.provenance import Label
from tosa_tools.ir.shuffle import Shuffle, invert
from tosa_tools.options import DiffOptions
from tosa_tools.reference.repro import write_repro
from tosa_tools.reference.tracing import OnnxTracer
from tosa_tools.runtime.labeled import LabeledValue, labeled_values
from tosa_tools.runtime.ports import Port, Signature
from tosa_tools.spec.types import Array, DType

_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 32
# In elements computed: what all samples may cost, and what an operator costs besides its result.
_BUDGET, _OPERATOR_COST = 20_000_000, 2_000


def has_labels(pair: Pair) -> bool:
    """Return whether both are models, and each TOSA file says which ONNX tensors it holds."""
    return pair.saved is None and all(labeled_values(x.graph.main) for x in pair.files)


def affordable_samples(pair: Pair) -> int:
    """Return on how many samples the layers are judged if the user did not ask for them."""
    results = [v for op in pair.signature.graph.operators() for v in op.outputs if v.data is None]
    cost = sum(value.size + _OPERATOR_COST for value in results)
    return min(max(_BUDGET // max(cost, 1), _FEWEST_SAMPLES), _MOST_SAMPLES)


def compare_layers(
    pair: Pair,
    samples: Samples,
    options: DiffOptions,
) -> LayerReport:
    """Compare the models layer by layer, and write a reproducer if the options ask for one.

    Each sample must include its states. TOSA files always run on the built-in executor here.
    """
    repro, progress = options.save_repro, options.progress
    fixed, reference = pair.fixed, _reference(pair)
    candidate = _tosa_tracer(pair.signature)
    steps = {name: policy.step for name, policy in pair.policies.items()}
    accumulator = Accumulator(reference, candidate, _policy(pair), _rounds_differently(pair), steps)
    for done, sample in enumerate(samples, 1):
        accumulator.add(sample.name, sample.arrays | fixed)
        if progress:
            progress(done, len(samples))
    report = accumulator.report()
    if repro is not None and isinstance(reference, OnnxTracer):
        if first := report.first_divergence:
            inputs = (
                accumulator.worst_inputs.get(first.tensor) or next(iter(samples)).arrays | fixed
            )
            report.repro = write_repro(Path(repro), reference, first.group, inputs)
        else:
            report.warnings.append("no layer diverges, so nothing is saved as a reproducer")
    return report


def _reference(pair: Pair) -> OnnxTracer | TosaTracer:
    if pair.source is None:
        return _tosa_tracer(pair.files[0])
    outputs = [port.name for port in pair.signature.outputs]
    varying = [port.name for port in pair.expected if port.fixed is None]
    return OnnxTracer(pair.source, pair.folder, outputs, varying)


def _tosa_tracer(signature: Signature) -> TosaTracer:
    graph = signature.graph
    by_name = {port.value: port for port in signature.inputs}

    def feed(inputs: Mapping[str, Array]) -> list[Array]:
        return [by_name[value].encode(inputs[by_name[value].name]) for value in graph.main.inputs]

    outputs = [_labeled_output(port) for port in signature.outputs if port.value.size]
    return TosaTracer(graph, feed, outputs)


def _rounds_differently(pair: Pair) -> bool:
    """Return whether one model rounds where the other does not."""
    return pair.is_calibrated or len({is_quantized(x.graph) for x in pair.files}) > 1


def _labeled_output(port: Port) -> LabeledValue:
    encoding, value = port.encoding, port.value
    order = Shuffle.of(value.shape, invert(encoding.perm)) if encoding.perm else Shuffle()
    return LabeledValue(value, Label(port.name, order, encoding.params), port.is_unsigned)


def _policy(pair: Pair) -> Policy:
    """Return the tolerance policy of the coarsest float type used, with the user's overrides."""
    used = {
        value.dtype
        for file in pair.files
        for operator in file.graph.operators()
        for value in operator.outputs
        if value.data is None
    }
    precision = next((dtype for dtype in (DType.BF16, DType.FP16) if dtype in used), DType.FP32)
    given = next(iter(pair.policies.values()), Policy())
    return Policy(precision, rtol=given.rtol, atol=given.atol)
