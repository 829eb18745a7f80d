"""Builds a valid file from a prepared graph and a plan. It changes neither."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.budget import counting
from tosa_tools.ir.cloning import clone
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Origin
from tosa_tools.ir.qdq import QDQ
from tosa_tools.passes.order import INTEGER_PASSES
from tosa_tools.passes.rewriting import run_passes
from tosa_tools.pipeline.fit import Fit
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import ConversionError, abridged, cannot_convert
from tosa_tools.validator.checks import validate_graph

if TYPE_CHECKING:
    from tosa_tools.quantizer.driver import Quantized

_MOST_LISTED = 20


@dataclass(frozen=True, repr=False)
class Built:
    graph: Graph  # Finalised, and valid for its target.
    float_nodes: list[Origin]  # What stays float in a model that is quantised.
    warnings: list[str]


def build(fit: Fit, precisions: Precisions | None = None) -> Built:
    """Lower the graph to these precisions. Without any, it stays as it is."""
    with counting(fit.graph.operators()):
        return _build(fit, precisions)


def _build(fit: Fit, precisions: Precisions | None) -> Built:
    target, graph, reasons = fit.config.target, fit.graph, list[Diagnostic]()
    if precisions:
        lowered = _lowered(fit, precisions)
        graph, reasons = lowered.graph, lowered.diagnostics
        run_passes(graph, *INTEGER_PASSES)
        target.legalize(graph)  # Some rules need to know the integer types.
    elif target.legalizes_floats:
        graph, _ = clone(graph)
    float_nodes = _float_nodes(graph, precisions is not None)
    if precisions:
        _expand_qdq(graph, fit.config.is_calibrated)
    target.avoid_hazards(graph)
    graph = finalize(graph)
    if not (report := validate_graph(graph, device=target)).ok:
        raise ConversionError(f"the result would not be valid for '{target.name}':", report.errors)
    warnings = [_staying_float(float_nodes, reasons)] if float_nodes else []
    return Built(graph, float_nodes, [*warnings, *target.advice(graph)])


def build_for_trial(fit: Fit, precisions: Precisions) -> Graph:
    """Build a graph with the same results as the file. It need not suit the device."""
    with counting(fit.graph.operators()):
        graph = _lowered(fit, precisions).graph
        _expand_qdq(graph, is_calibrated=True)
    return finalize(graph)


def _lowered(fit: Fit, precisions: Precisions) -> "Quantized":
    from tosa_tools.quantizer.driver import quantize

    result = quantize(fit.graph, replace(fit.config, precisions=precisions), fit.caches)
    if (target := fit.config.target).is_integer and result.diagnostics:
        start = f"target '{target.name}' has no floats, but "
        raise cannot_convert([replace(d, message=start + d.message) for d in result.diagnostics])
    return result


def _expand_qdq(graph: Graph, is_calibrated: bool) -> None:
    from tosa_tools.quantizer.expansion import expand_qdq

    run_passes(graph, partial(expand_qdq, is_calibrated=is_calibrated))


def _float_nodes(graph: Graph, is_quantized: bool) -> list[Origin]:
    """List the nodes that stay float in a model that is quantised, statically or dynamically."""
    operators, rounding = list(graph.operators()), Annotation.QUANTIZES | Annotation.DYNAMIC_SCALE
    if not (is_quantized or any(operator.annotations & rounding for operator in operators)):
        return []
    computing = (op for op in operators if op.kind not in (*QDQ, "RESHAPE", "TRANSPOSE", "CAST"))
    floats = (op for op in computing if any(value.dtype.is_float for value in op.outputs))
    return list(dict.fromkeys(origin for operator in floats for origin in operator.origins))


def _staying_float(nodes: list[Origin], diagnostics: Collection[Diagnostic]) -> str:
    reasons = {(d.node, d.op_type): f" ({d.message})" for d in diagnostics}
    listed = (f"{each}{reasons.get((each.node, each.op_type), '')}" for each in nodes)
    return f"these stay float: {abridged(listed, _MOST_LISTED)}"
