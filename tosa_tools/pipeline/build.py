"""Builds a valid file from a prepared graph and a plan. It changes neither."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from tosa_tools.devices.ethos_u.target import npu_of
from tosa_tools.devices.target import Target
from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.budget import counting
from tosa_tools.ir.cloning import clone
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Origin, Rewrite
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
    working: Graph  # What exact rewrites start from. Vela's hazards are still in it.
    fit: Fit
    precisions: Precisions | None
    float_nodes: list[Origin]  # What stays float in a model that is quantised.
    warnings: list[str]
    rewrites: tuple[Rewrite, ...] = ()


def build(fit: Fit, precisions: Precisions | None = None, as_step: bool = False) -> Built:
    """Lower the graph to these precisions. Without any, it stays as it is.

    A graph that is to be streamed takes whole windows, unless it is built `as_step`.
    """
    with counting(fit.graph.operators()):
        return _build(fit, precisions, as_step)


def _build(fit: Fit, precisions: Precisions | None, as_step: bool) -> Built:
    target, graph, reasons = fit.config.target, fit.graph, list[Diagnostic]()
    rewrites: list[Rewrite] = []
    if precisions:
        lowered = _lowered(fit, precisions)
        graph, reasons = lowered.graph, lowered.diagnostics
        run_passes(graph, *INTEGER_PASSES)
    float_nodes = _float_nodes(graph, precisions is not None)
    if precisions:
        _expand_qdq(graph, fit.config.is_calibrated)
    if as_step:
        from tosa_tools.rewrites.streaming.steps import make_step

        make_step(graph := clone(graph)[0])
        run_passes(graph, *INTEGER_PASSES)
    if npu_of(target):
        from tosa_tools.rewrites.exact.catalog import make_sure_rewrites

        rewrites = make_sure_rewrites(graph.main)
    if precisions:
        target.legalize(graph)  # Some rules need to know the integer types.
    finished = _finished(graph, target)
    warnings = [_staying_float(float_nodes, reasons)] if float_nodes else []
    warnings += target.advice(finished)
    return Built(finished, graph, fit, precisions, float_nodes, warnings, tuple(rewrites))


def rebuild(built: Built, target: Target, change: Callable[[Graph], Iterable[Rewrite]]) -> Built:
    """Build again from a copy of the working graph that `change` has rewritten."""
    graph, _ = clone(built.working)
    with counting(graph.operators()):
        rewrites = *built.rewrites, *change(graph)
        run_passes(graph, *INTEGER_PASSES)
        target.legalize(graph)
        return replace(built, graph=_finished(graph, target), working=graph, rewrites=rewrites)


def _finished(working: Graph, target: Target) -> Graph:
    graph = clone(working)[0] if npu_of(target) or target.legalizes_floats else working
    target.avoid_hazards(graph)
    graph = finalize(graph)
    if not (report := validate_graph(graph, device=target)).ok:
        raise ConversionError(f"the result would not be valid for '{target.name}':", report.errors)
    return graph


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
