"""Tries out the advice in a refusal for an NPU, so that following it leads to a file."""

from dataclasses import replace

from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.ir.budget import counting
from tosa_tools.options import ConvertOptions
from tosa_tools.passes.order import FLOAT_PASSES
from tosa_tools.passes.rewriting import run_passes
from tosa_tools.pipeline.build import FOR_THE_CPU
from tosa_tools.pipeline.importing import Source, import_onnx
from tosa_tools.pipeline.placement import unsuited_nodes
from tosa_tools.quantizer import preparation
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import ConversionError, TosaToolsError, cannot_convert
from tosa_tools.support.messages import Message, Option


def for_npu(
    error: ConversionError, source: Source, options: ConvertOptions, target: EthosU
) -> ConversionError:
    """Offer the CPU if that helps. Otherwise, move the cut before all that the NPU lacks."""
    hints = (part for x in error.errors if isinstance(x.hint, Message) for part in x.hint.parts)
    ends = next((x.value for x in hints if isinstance(x, Option) and x.keyword == "outputs"), None)
    if any(x.code == "over-budget" for x in error.errors):  # Another try would take as long again.
        return error
    if not _errors(source, options, replace(target, has_cpu=True)):
        return cannot_convert([replace(x, hint=FOR_THE_CPU) for x in error.errors])
    if isinstance(ends, list) and (lacking := _lacking(source, options, target, ends)):
        nodes = frozenset(x.node or "" for x in lacking)
        return cannot_convert([*lacking, *_errors(source, options, target, nodes)])
    return error


def _errors(
    source: Source, options: ConvertOptions, target: EthosU, unsuited: frozenset[str] = frozenset()
) -> list[Diagnostic]:
    try:
        import_onnx(source, options, target, unsuited)
    except TosaToolsError as error:
        return error.errors or [Diagnostic(error.code, error.headline)]
    return []


def _lacking(
    source: Source, options: ConvertOptions, target: EthosU, ends: list[str]
) -> list[Diagnostic]:
    try:
        graph = import_onnx(source, replace(options, outputs=ends, states={}), target).graph
        with counting(graph.operators()):
            run_passes(graph, *FLOAT_PASSES)
            preparation.prepare(graph.main, True)
            target.legalize(graph)
            run_passes(graph, *FLOAT_PASSES)
    except TosaToolsError:
        return []
    return unsuited_nodes(graph, target)
