"""Runs the layer-by-layer comparison of a reference and a candidate over all samples."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from tosa_tools.comparison.bindings import Binding, Bindings
from tosa_tools.comparison.layers.labeled import LabeledValue
from tosa_tools.comparison.layers.onnx_tracer import OnnxTracer
from tosa_tools.comparison.layers.report import LayerReport
from tosa_tools.comparison.layers.repro import check_folder, write_repro
from tosa_tools.comparison.layers.search import Search
from tosa_tools.comparison.layers.tosa_tracer import TosaTracer
from tosa_tools.comparison.pairing import Pair
from tosa_tools.comparison.tolerance import Policy
from tosa_tools.data.samples import Progress, Samples
from tosa_tools.errors import wrong_option
from tosa_tools.files import PathLike
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Label
from tosa_tools.ir.shuffle import Shuffle, invert
from tosa_tools.spec.types import Array, DType


def check_request(pair: Pair, repro: PathLike | None, sources: Iterable[object]) -> None:
    """Reject an impossible layer comparison or reproducer folder before any work is done.

    `sources` lists everything that the comparison reads, which must not be overwritten.
    """
    if pair.saved is not None:
        raise wrong_option("layers", "it needs two models; saved outputs have no layers")
    if repro is not None:
        if pair.source is None:
            raise wrong_option(
                "save_repro", "it cuts a node out of the ONNX model, so give that first"
            )
        check_folder(Path(repro), sources)


def compare_layers(
    pair: Pair,
    samples: Samples,
    repro: PathLike | None,
    progress: Progress | None,
) -> LayerReport:
    """Compare the models layer by layer, and write a reproducer if `repro` names a folder.

    Each sample must include its states. TOSA files always run on the built-in executor here.
    """
    fixed = {port.name: port.fixed for port in pair.expected if port.fixed is not None}
    reference = _reference(pair)
    outputs = [
        labeled for binding in pair.bindings.outputs if (labeled := _labeled_output(binding))
    ]
    search = Search(
        reference, _tosa_tracer(pair.bindings, pair.model.graph), _policy(pair), outputs
    )
    for done, sample in enumerate(samples, 1):
        search.add(sample.name, sample.arrays | fixed)
        if progress:
            progress(done, len(samples))
    report = search.report()
    if repro is not None and isinstance(reference, OnnxTracer):
        if first := report.first_divergence:
            inputs = search.worst_inputs.get(first.tensor) or next(iter(samples)).arrays | fixed
            report.repro = write_repro(Path(repro), reference, first.group, inputs)
        else:
            report.warnings.append(f"no layer diverges, so nothing is written to {repro}")
    return report


def _reference(pair: Pair) -> OnnxTracer | TosaTracer:
    if pair.source is None:
        return _tosa_tracer(*pair.files[0])
    outputs = [binding.name for binding in pair.bindings.outputs]
    varying = [port.name for port in pair.expected if port.fixed is None]
    return OnnxTracer(pair.source, pair.folder, outputs, varying)


def _tosa_tracer(bindings: Bindings, graph: Graph) -> TosaTracer:
    by_name = {binding.value: binding for binding in bindings.inputs}

    def feed(inputs: Mapping[str, Array]) -> list[Array]:
        return [by_name[value].to_tosa(inputs[by_name[value].name]) for value in graph.main.inputs]

    return TosaTracer(graph, feed)


def _labeled_output(binding: Binding) -> LabeledValue | None:
    port, value = binding.port, binding.value
    if not value.size or (binding.dtype.kind == "u" and port.params is None):
        return None  # A label cannot express that the stored bits are unsigned.
    order = Shuffle.of(value.shape, invert(port.perm)) if port.perm else Shuffle()
    return LabeledValue(value, Label(binding.name, order, port.params))


def _policy(pair: Pair) -> Policy:
    """Return the tolerance policy of the coarsest float type used, with the user's overrides."""
    used = {
        value.dtype
        for _, graph in pair.files
        for operator in graph.operators()
        for value in operator.outputs
        if value.data is None
    }
    precision = next((dtype for dtype in (DType.BF16, DType.FP16) if dtype in used), DType.FP32)
    given = next(iter(pair.policies.values()), Policy())
    return Policy(precision, rtol=given.rtol, atol=given.atol)
