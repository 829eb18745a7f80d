"""Does all that does not depend on precisions: it imports, optimises and calibrates a model."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tosa_tools.devices.ethos_u.target import EthosU
from tosa_tools.devices.registry import TARGETS
from tosa_tools.devices.target import Target
from tosa_tools.frontend.dynamic_quantization import quantizes_at_run_time
from tosa_tools.frontend.importer import Imported
from tosa_tools.ir.budget import counting
from tosa_tools.ir.calls import is_cpu_call
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.qdq import QDQ
from tosa_tools.options import ConvertOptions
from tosa_tools.passes.order import FLOAT_PASSES
from tosa_tools.passes.rewriting import run_passes
from tosa_tools.pipeline.fit import Fit
from tosa_tools.pipeline.importing import Source, checked_target, import_onnx
from tosa_tools.pipeline.progress import Passes
from tosa_tools.quantizer.planning.config import QuantConfig
from tosa_tools.runtime.ports import Signature
from tosa_tools.spec.types import DType
from tosa_tools.support.errors import (
    ConversionError,
    UsageError,
    cannot_convert,
    nearest_hint,
    wrong_option,
)
from tosa_tools.support.messages import Message, Option

if TYPE_CHECKING:
    from tosa_tools.pipeline.calibration_data import CalibrationData
    from tosa_tools.pipeline.evaluate import Reference


@dataclass(frozen=True, repr=False)
class Prepared:
    """Nothing changes it, so any number of files can be built from it."""

    whole: Fit  # To all the samples, if there are any. The file is built from this.
    is_quantized: bool
    warnings: list[str]
    data: "CalibrationData | None" = None
    reference: "Reference | None" = None  # What accuracy is measured against, if there is data.
    folds: list[Fit] = field(default_factory=list)  # Empty unless two samples differ.
    has_silent_alarm: bool = False  # A probability rises only on mixtures of the samples.


def prepare(source: Source, options: ConvertOptions, passes: Passes) -> Prepared:
    try:
        imported = import_onnx(source, options, target := checked_target(options))
    except ConversionError as error:
        if not isinstance(target, EthosU) or target.has_cpu:
            raise
        from tosa_tools.pipeline.advice import for_npu

        raise for_npu(error, source, options, target) from None
    with counting(imported.graph.operators()):
        return _prepare(source, imported, options, target, passes)


def _prepare(
    source: Source, imported: Imported, options: ConvertOptions, target: Target, passes: Passes
) -> Prepared:
    graph = imported.graph
    assert graph.record
    graph.record.quantize, graph.record.classes = options.quantize, options.classes
    data = None
    if options.calibration is not None:
        from tosa_tools.pipeline.calibration_data import read_calibration

        data = read_calibration(graph, options)
    run_passes(graph, *FLOAT_PASSES)
    is_all_integer = target.is_integer or options.quantize is not None
    is_quantized = is_all_integer or any(operator.kind in QDQ for operator in graph.operators())
    if is_quantized and options.float16:
        reason = " is for float models, and this one is quantised"
        raise UsageError(Message(Option("float16", True), reason))
    if data is not None:
        graph.record.preprocessing = {name: dict(x) for name, x in data.samples.settings.items()}
    if options.io_types:
        from tosa_tools.pipeline.raw_inputs import take_raw_inputs

        take_raw_inputs(graph, options, graph.record.preprocessing, is_quantized)
        data = data and data.as_raw_data(graph)
    whole = Fit(graph, QuantConfig(target, io_types=_io_types(graph, options, is_quantized)))
    if isinstance(target, EthosU) and target.has_cpu:
        from tosa_tools.pipeline.calibration_data import with_missing_values
        from tosa_tools.pipeline.placement import place_on_cpu

        incomplete = with_missing_values(data.samples) if data else set()
        place_on_cpu(graph, target, options.quantize is not None, incomplete)
    if is_quantized:
        from tosa_tools.quantizer import preparation

        preparation.prepare(graph.main, is_all_integer)
    if is_quantized or target.legalizes_floats:
        target.legalize(graph)
        run_passes(graph, *FLOAT_PASSES)
    if isinstance(target, EthosU) and options.quantize and not target.has_cpu:
        from tosa_tools.pipeline.placement import unsuited_nodes

        if reasons := unsuited_nodes(graph, target):
            raise cannot_convert(reasons)
    if options.stream:
        from tosa_tools.rewrites.streaming.timelines import Plan

        Plan(graph)  # It refuses a model that has no step, before the samples are run.
    if data is None:
        return Prepared(whole, is_quantized, imported.warnings)
    if target.has_cpu and all(map(is_cpu_call, graph.main.operators)):
        graph.record.quantize = None
        return Prepared(whole, is_quantized, [*imported.warnings, "all of it is left to the CPU"])
    if options.quantize:
        data = data.with_inputs_checked(graph)
    whole, data = _settled(whole, data, options)
    reference = _reference(source, options, imported, data)
    folds, anomalies = list[Fit](), None
    passes.expect(0, len(data.samples))
    if options.quantize:
        from tosa_tools.pipeline.alarms import find_anomalies
        from tosa_tools.pipeline.fitting import fit_folds, outputs_behind_poles
        from tosa_tools.pipeline.labeling import with_labels

        reference, data = with_labels(
            reference, data.with_outputs_checked(graph, reference), options
        )
        anomalies = find_anomalies(graph, reference)
        whole, folds = fit_folds(whole, data, anomalies, options.quantize, passes)
        if behind_poles := outputs_behind_poles(whole):
            reference = replace(reference, behind_poles=behind_poles)
    warnings = [*imported.warnings, *data.samples.warnings, *data.warnings]
    return Prepared(whole, is_quantized, warnings, data, reference, folds, anomalies is not None)


def _settled(
    whole: Fit, data: "CalibrationData", options: ConvertOptions
) -> tuple[Fit, "CalibrationData"]:
    """Run the states on until they settle, and give 32 bits to those that take too long."""
    from tosa_tools.quantizer.planning.rules import float_states

    names = [state.name for state in float_states(whole.graph)]
    ends = [*names, *(options.states[name] for name in names)]
    may_widen = bool(options.quantize) and whole.config.io_types.keys().isdisjoint(ends)
    data = data.with_states_settled(whole.graph, may_widen)
    if not data.stream.is_cut:
        return whole, data
    # Only 32 bits can do without a measure of how their rounding builds up over the whole run.
    io_types = {**whole.config.io_types, **dict.fromkeys(ends, DType.INT32)}
    return replace(whole, config=replace(whole.config, io_types=io_types)), data


def _io_types(graph: Graph, options: ConvertOptions, is_quantized: bool) -> dict[str, DType]:
    """Check the integer types that the user fixed. The two ends of a state get the same."""
    raw = [port.name for port in Signature.of(graph).inputs if port.params or port.encoding.pixels]
    given = {n: text for n, text in options.io_types.items() if text != "float32" and n not in raw}
    for name in (name for name, text in given.items() if text == "uint8"):
        raise wrong_option(
            "io_types", f"uint8 is for a picture's float input, and '{name}' is none"
        )
    floats = [name for name, value in graph.named_ports() if value.dtype.is_float]
    if given and not is_quantized:
        raise UsageError(Message(Option("io_types"), " needs scales: add ", Option("quantize")))
    for name in given.keys() - floats:
        reason = f"no float input or output is named '{name}'; {nearest_hint(name, floats)}"
        raise wrong_option("io_types", reason)
    types = {name: DType(text.upper()) for name, text in given.items()}
    for ends in options.states.items():
        if len(asked := {types[name] for name in ends if name in types}) > 1:
            raise wrong_option("io_types", "'{}' and '{}' are one state, of one type".format(*ends))
        types |= {name: dtype for name in ends for dtype in asked}
    return types


def _reference(
    source: Source, options: ConvertOptions, imported: Imported, data: "CalibrationData"
) -> "Reference":
    """Keep the float graph as it is now, before any rewrite changes a result."""
    from tosa_tools.frontend.output_roles import Roles
    from tosa_tools.metrics.goal import Goal
    from tosa_tools.metrics.roles import with_padding
    from tosa_tools.pipeline.evaluate import Reference

    graph = imported.graph
    assert graph.record
    roles, shape_of = Roles(source.model.graph, graph.record.inputs), imported.shapes.__getitem__
    outputs = graph.record.outputs.items()
    by_output = with_padding({n: roles.of(n, x.onnx_dtype, shape_of) for n, x in outputs}, graph)
    if quantizes_at_run_time(source.model):  # Its own rounding is part of what it computes.
        plain: dict[str, Any] = dict.fromkeys(
            ("quantize", "calibration", "min_snr", "max_drop", "classes", "precision")
        )
        graph = import_onnx(
            source, replace(options, float16=False, cpu=False, **plain), TARGETS["generic"]
        ).graph
    goal, folds = Goal(options.aimed_snr, options.max_drop), data.folds
    return Reference(finalize(graph), data.samples, by_output, goal, folds.overlap, folds.distinct)
