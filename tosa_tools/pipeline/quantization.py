"""Holds the stages that quantise a model, and what they tell the user."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tosa_tools.data.coercion import Expected
from tosa_tools.data.reader import read_samples
from tosa_tools.data.samples import Sample
from tosa_tools.diagnostics import Diagnostic
from tosa_tools.errors import UsageError, cannot_convert, nearest_hint, wrong_option
from tosa_tools.frontend.dynamic_quantization import quantizes_at_run_time
from tosa_tools.frontend.output_parts import output_parts
from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.qdq import QDQ
from tosa_tools.messages import Message, Option
from tosa_tools.pipeline import steps
from tosa_tools.pipeline.conversion import Conversion
from tosa_tools.quantizer import driver, embeddings, equalization, logarithms, masks, preparation
from tosa_tools.quantizer.accuracy import Judge, Reference
from tosa_tools.quantizer.calibration.channels import ChannelObserver
from tosa_tools.quantizer.calibration.observers import collect_statistics
from tosa_tools.quantizer.calibration.running import observe
from tosa_tools.quantizer.calibration.spans import SpanObserver
from tosa_tools.quantizer.planning.config import QuantConfig
from tosa_tools.quantizer.search.search import held_out_samples
from tosa_tools.spec.types import DType, is_float
from tosa_tools.targets.registry import target_named

_POOR_DB, _USELESS_DB = 20.0, 3.0
_MOST_LISTED = 20


def read_calibration(conversion: Conversion) -> None:
    """Open the samples, in the layout of the file's inputs. States may be left out."""
    pins, record, options = conversion.pins, conversion.record, conversion.options
    assert options.calibration is not None
    record.quantize = options.quantize
    expected = [Expected(name, dtype, shape) for name, (dtype, shape) in pins.inputs.items()]
    expected += [Expected.constant(name, data) for name, data in pins.constants.items()]
    try:
        samples = read_samples(expected, options.calibration, optional=record.states)
    except UsageError as error:
        raise wrong_option("calibration", error.headline) from None
    conversion.warnings += samples.warnings
    conversion.preprocessing += samples.preprocessing

    def checked() -> Iterator[Sample]:
        for sample in samples:
            for name, array in sample.arrays.items():
                if is_float(array.dtype) and not np.isfinite(array).all():
                    raise wrong_option(
                        "calibration", f"input '{name}' is not finite in {sample.name}"
                    )
            arrays = sample.arrays.items()
            moved = {n: x.transpose(p) if (p := record.inputs[n].perm) else x for n, x in arrays}
            yield Sample(sample.name, moved)

    conversion.samples = replace(samples, read=checked)
    if options.quantize == "auto":
        if len(samples) < 2:
            reason = "the search judges on samples that it did not fit to, so it needs at least 2"
            raise wrong_option("calibration", reason)
        conversion.held_out = held_out_samples(len(samples))


def _is_all_integer(conversion: Conversion) -> bool:
    return conversion.options.target.is_integer or conversion.options.quantize is not None


def decide_on_quantization(conversion: Conversion) -> None:
    has_scales = any(operator.kind in QDQ for operator in conversion.graph.operators())
    conversion.is_quantized = has_scales or _is_all_integer(conversion)
    conversion.config = QuantConfig(conversion.options.target, io_types=_io_types(conversion))


def _io_types(conversion: Conversion) -> dict[str, DType]:
    """Check the types that the user fixed. The two ends of a state get the same."""
    graph, asked_for = conversion.graph, conversion.options.io_types
    given = {name: text for name, text in asked_for.items() if text != "float32"}
    floats = [name for name, value in graph.named_ports() if value.dtype.is_float]
    if given and not conversion.is_quantized:
        raise UsageError(Message(Option("io_types"), " needs scales: add ", Option("quantize")))
    for name in given.keys() - floats:
        reason = f"no float input or output is named '{name}'; {nearest_hint(name, floats)}"
        raise wrong_option("io_types", reason)
    types = {name: DType(text.upper()) for name, text in given.items()}
    for ends in conversion.record.states.items():
        if len(asked := {types[name] for name in ends if name in types}) > 1:
            raise wrong_option("io_types", "'{}' and '{}' are one state, of one type".format(*ends))
        types |= {name: dtype for name in ends for dtype in asked}
    return types


def prepare(conversion: Conversion) -> None:
    preparation.prepare(conversion.graph.main, _is_all_integer(conversion))


def _as_given(conversion: Conversion) -> Graph:
    """Return the float graph, with the rounding that the model itself does at run time."""
    if not quantizes_at_run_time(conversion.source):
        return conversion.graph
    options = replace(
        conversion.options, target=target_named("generic"), quantize=None, calibration=None,
        min_snr=None, precision={},
    )  # fmt: skip
    plain = Conversion(conversion.source, conversion.folder, options, conversion.progress)
    for step in (steps.import_onnx, steps.apply_io_layout, steps.record_states):
        step(plain)
    return plain.graph


def keep_float_graph(conversion: Conversion) -> None:
    """Keep the graph that accuracy is measured against, before any rewrite changes a result."""
    parts = {}
    for name, port in conversion.record.outputs.items():
        found = output_parts(conversion.source.graph, name, conversion.onnx_shapes.__getitem__)
        if found is not None:
            parts[name] = found.transpose(port.perm) if port.perm else found
    reference = Reference(finalize(_as_given(conversion)), conversion.samples, parts)
    conversion.judge = Judge(reference, conversion.held_out)


def moderate_masks(conversion: Conversion) -> None:
    masks.moderate_masks(conversion.graph.main, conversion.samples)


def scale_embedding_rows(conversion: Conversion) -> None:
    embeddings.scale_rows(conversion.graph.main)


def split_logarithms(conversion: Conversion) -> None:
    graph = conversion.graph
    if candidates := logarithms.find_candidates(graph.main):
        progress = conversion.next_pass(is_extra=True)
        observer = SpanObserver(function.argument for function in candidates.values())
        observe(graph, conversion.samples, observer, progress, conversion.held_out)
        logarithms.split(graph.main, candidates, observer.seen)


def equalize_channels(conversion: Conversion) -> None:
    graph, is_searched = conversion.graph, conversion.options.quantize == "auto"
    if candidates := equalization.find_candidates(graph.main, is_searched):
        progress = conversion.next_pass(is_extra=True)
        observer = ChannelObserver(candidates)
        observe(graph, conversion.samples, observer, progress, conversion.held_out)
        equalization.equalize(graph.main, candidates, observer.seen)


def calibrate(conversion: Conversion) -> None:
    options, progress = conversion.options, conversion.next_pass()
    statistics = collect_statistics(
        conversion.graph,
        conversion.samples,
        progress,
        conversion.held_out,
        options.quantize != "int16",
    )
    statistics = logarithms.without_weight_feedback(conversion.graph.main, statistics)
    statistics = masks.allow_for_masks(conversion.graph.main, statistics)
    conversion.config = replace(conversion.config, statistics=statistics)


def lower_to_integers(conversion: Conversion) -> None:
    result, target = (
        driver.quantize(conversion.graph, conversion.config, conversion.caches),
        conversion.config.target,
    )
    if target.is_integer and result.diagnostics:
        start = f"target '{target.name}' has no floats, but "
        raise cannot_convert([replace(d, message=start + d.message) for d in result.diagnostics])
    conversion.graph, conversion.float_reasons = result.graph, result.diagnostics


def list_float_nodes(conversion: Conversion) -> None:
    """Warn of the nodes that stay float in a model that is quantised, statically or dynamically."""
    operators = list(conversion.graph.operators())
    rounding = Annotation.QUANTIZES | Annotation.DYNAMIC_SCALE
    if not (conversion.is_quantized or any(op.annotations & rounding for op in operators)):
        return
    floats = {
        origin: None
        for op in operators
        for origin in op.origins
        if op.kind not in (*QDQ, "RESHAPE", "TRANSPOSE", "CAST")
        and any(value.dtype.is_float for value in op.outputs)
    }
    conversion.float_nodes = list(floats)
    if floats:
        reasons = {(d.node, d.op_type): f" ({d.message})" for d in conversion.float_reasons}
        listed = [f"{each}{reasons.get((each.node, each.op_type), '')}" for each in floats]
        more = f", and {len(listed) - _MOST_LISTED} more" if len(listed) > _MOST_LISTED else ""
        conversion.warnings.append(f"these stay float: {', '.join(listed[:_MOST_LISTED])}{more}")


def check_accuracy(conversion: Conversion) -> None:
    """Warn of an output with a poor signal-to-noise ratio, and refuse a useless one."""
    record, hint = conversion.record, Message("try ", Option("quantize", "auto"))
    useless = []
    for name, snr in record.snr_db.items():
        message = f"output '{name}' is only {snr:.1f} dB above its quantisation noise"
        if snr < _USELESS_DB:
            useless.append(Diagnostic("inaccurate", message, hint=hint))
        elif snr < _POOR_DB:
            conversion.warnings.append(Message(message, "; ", hint))
    if useless and conversion.options.min_snr != 0:
        raise cannot_convert(useless)
