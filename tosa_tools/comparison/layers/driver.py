"""From the two sides of a comparison and its samples to the findings by layer."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from tosa_tools.comparison.bindings import Edge, Link
from tosa_tools.comparison.layers.labelled import Site
from tosa_tools.comparison.layers.onnx_tracer import OnnxSide
from tosa_tools.comparison.layers.report import Findings
from tosa_tools.comparison.layers.repro import check_folder, write_repro
from tosa_tools.comparison.layers.search import Search
from tosa_tools.comparison.layers.tosa_tracer import TosaSide
from tosa_tools.comparison.pairing import Sides
from tosa_tools.comparison.tolerance import Policy
from tosa_tools.data.samples import Samples
from tosa_tools.errors import UsageError
from tosa_tools.files import PathLike
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Label
from tosa_tools.ir.shuffle import Shuffle, invert
from tosa_tools.spec.types import Array, DType


def check_request(sides: Sides, repro: PathLike | None, sources: Iterable[object]) -> None:
    """Before any work is done. `sources` are all that the comparison reads."""
    if sides.saved is not None:
        raise UsageError("--layers needs two models; saved outputs have no layers")
    if repro is not None:
        if sides.source is None:
            raise UsageError("--save-repro cuts a node out of the ONNX model, so give that first")
        check_folder(Path(repro), sources)


def compare_layers(
    sides: Sides,
    samples: Samples,
    repro: PathLike | None,
    progress: Callable[[int, int], None] | None,
) -> Findings:
    """The samples must each stand alone. Both sides run on our own executor."""
    fixed = {port.name: port.fixed for port in sides.expected if port.fixed is not None}
    reference = _reference(sides)
    outputs = [site for link in sides.edge.outputs if (site := _output_site(link))]
    search = Search(reference, _tosa_side(sides.edge, sides.model.graph), _policy(sides), outputs)
    for done, sample in enumerate(samples, 1):
        search.add(sample.name, sample.arrays | fixed)
        if progress:
            progress(done, len(samples))
    findings = search.findings()
    if repro is not None and isinstance(reference, OnnxSide):
        if first := findings.first_divergence:
            inputs = search.witnesses.get(first.tensor) or next(iter(samples)).arrays | fixed
            findings.repro = write_repro(Path(repro), reference, first.group, inputs)
        else:
            findings.warnings.append(f"no layer diverges, so nothing is written to {repro}")
    return findings


def _reference(sides: Sides) -> OnnxSide | TosaSide:
    if sides.source is None:
        return _tosa_side(*sides.files[0])
    outputs = [link.name for link in sides.edge.outputs]
    varying = [port.name for port in sides.expected if port.fixed is None]
    return OnnxSide(sides.source, sides.folder, outputs, varying)


def _tosa_side(edge: Edge, graph: Graph) -> TosaSide:
    links = {link.value: link for link in edge.inputs}

    def feed(inputs: Mapping[str, Array]) -> list[Array]:
        return [links[value].to_tosa(inputs[links[value].name]) for value in graph.main.inputs]

    return TosaSide(graph, feed)


def _output_site(link: Link) -> Site | None:
    port, value = link.port, link.value
    if not value.size or (link.dtype.kind == "u" and port.scale is None):
        return None  # No label can say that the bits are unsigned.
    order = Shuffle.of(value.shape, invert(port.perm)) if port.perm else Shuffle()
    return Site(value, Label(link.name, order, port.scale, port.zero_point or 0))


def _policy(sides: Sides) -> Policy:
    """Float tolerances are those of the coarsest type on the way, unless the user gave others."""
    used = {
        value.dtype
        for _, graph in sides.files
        for operator in graph.operators()
        for value in operator.outputs
        if value.data is None
    }
    precision = next((dtype for dtype in (DType.BF16, DType.FP16) if dtype in used), DType.FP32)
    given = next(iter(sides.policies.values()), Policy())
    return Policy(precision, rtol=given.rtol, atol=given.atol)
