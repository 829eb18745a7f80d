"""Builds a valid file from a prepared graph and a plan. It changes neither."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from tosa_tools.devices.cpu.limits import require_translatable
from tosa_tools.devices.ethos_u.limits import lasting_limits
from tosa_tools.devices.ethos_u.target import EthosU, npu_of
from tosa_tools.devices.target import Target
from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.budget import counting
from tosa_tools.ir.calls import inline_calls
from tosa_tools.ir.cloning import clone
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Origin, Rewrite
from tosa_tools.ir.qdq import QDQ
from tosa_tools.passes.order import INTEGER_PASSES
from tosa_tools.passes.rewriting import run_passes
from tosa_tools.pipeline.fit import Fit
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.support.diagnostics import Code, Diagnostic
from tosa_tools.support.errors import ConversionError, abridged, cannot_convert
from tosa_tools.support.messages import Message, Option
from tosa_tools.validator.checks import validate_graph

if TYPE_CHECKING:
    from tosa_tools.quantizer.driver import Quantized

_MOST_LISTED = 20
FOR_THE_CPU = Message("to leave it to the CPU, add ", Option("cpu", True))


@dataclass(frozen=True, repr=False)
class Built:
    graph: Graph  # Finalised, and valid for its target.
    working: Graph  # What exact rewrites start from. Vela's hazards are still in it.
    fit: Fit
    precisions: Precisions | None
    float_nodes: list[Origin]  # What stays float in a model that is quantised.
    warnings: list[str]
    rewrites: tuple[Rewrite, ...] = ()

    @cached_property
    def on_npu(self) -> Graph | None:
        """Return all that the NPU runs, as one graph."""
        if not (self.graph.record and self.graph.record.cpu):
            return self.graph
        from tosa_tools.firmware.parts import split

        target = self.fit.config.target
        assert isinstance(target, EthosU)
        return next(iter(split(self.graph, target, joins_parts=True).parts.values()), None)

    @property
    def cpu_bytes(self) -> int:
        """Return the size of the constants that the NPU does not read."""
        whole, own = (
            sum(
                x.data.nbytes
                for op in (graph.operators() if graph else ())
                for x in op.outputs
                if x.data is not None
            )
            for graph in (self.graph, self.on_npu)
        )
        return max(whole - own, 0)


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
    warnings = [_staying_float(float_nodes, reasons)] if float_nodes and not target.has_cpu else []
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
    if target.has_cpu and isinstance(target, EthosU) and (mixed := _with_cpu(working, target)):
        return mixed
    graph = clone(working)[0] if npu_of(target) or target.legalizes_floats else working
    target.avoid_hazards(graph)
    graph = finalize(graph)
    if (report := validate_graph(graph, device=target)).ok:
        return graph
    if not (npu_of(target) and all(error.code is Code.TARGET for error in report.errors)):
        raise ConversionError(f"the result would not be valid for '{target.name}':", report.errors)
    if target.has_cpu:
        return _for_both(clone(working)[0])
    raise cannot_convert([*{_by_node(graph, error): None for error in report.errors}])


def _by_node(graph: Graph, error: Diagnostic) -> Diagnostic:
    block = graph.blocks_by_name()[error.block or graph.main.name]
    origin = None if error.index is None else block.operators[error.index].origin
    return Diagnostic("target", error.message, hint=FOR_THE_CPU, **vars(origin) if origin else {})


def _with_cpu(working: Graph, target: EthosU) -> Graph | None:
    """Finish a graph that needs the CPU. Each part avoids Vela's hazards once it is split off."""
    operators = working.main.operators
    needs_cpu = (
        op.regions or op.touches_floats or lasting_limits(target.npu, op) for op in operators
    )
    return _for_both(clone(working)[0]) if any(needs_cpu) else None


def _for_both(graph: Graph) -> Graph:
    assert graph.record
    graph.record.cpu = True
    inline_calls(graph)
    if errors := validate_graph(graph := finalize(graph)).errors:
        raise ConversionError("the result would not be valid:", errors)
    require_translatable(graph, ())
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
    target, reasons = fit.config.target, result.diagnostics
    if target.is_integer and reasons and not (target.has_cpu and fit.config.is_calibrated):
        start = f"target '{target.name}' has no floats, but "
        hint = FOR_THE_CPU if npu_of(target) and not target.has_cpu else None
        raise cannot_convert(
            [replace(d, message=start + d.message, hint=d.hint or hint) for d in reasons]
        )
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
