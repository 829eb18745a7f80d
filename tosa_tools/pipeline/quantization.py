"""Holds the stages that quantise a model, and what they tell the user."""

from dataclasses import replace

from tosa_tools.data.samples import Samples
from tosa_tools.errors import UsageError, cannot_convert, nearest_hint, wrong_option
from tosa_tools.frontend.dynamic_quantization import quantizes_at_run_time
from tosa_tools.frontend.output_roles import Roles
from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.cloning import clone
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.qdq import QDQ
from tosa_tools.messages import Message, Option
from tosa_tools.pipeline import steps
from tosa_tools.pipeline.conversion import Conversion, Fit
from tosa_tools.quantizer import driver, embeddings, equalization, logarithms, masks, preparation
from tosa_tools.quantizer.calibration.channels import ChannelObserver
from tosa_tools.quantizer.calibration.observers import Observer, observe_folds
from tosa_tools.quantizer.calibration.running import observe
from tosa_tools.quantizer.calibration.spans import SpanObserver
from tosa_tools.quantizer.evaluation import Evaluator
from tosa_tools.quantizer.planning.config import QuantConfig
from tosa_tools.quantizer.probabilities import allow_for_certainty
from tosa_tools.quantizer.weights.cache import WeightCache
from tosa_tools.spec.types import DType
from tosa_tools.targets.registry import target_named

_MOST_LISTED = 20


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


def evaluator_for(conversion: Conversion, samples: Samples) -> Evaluator:
    record, shape_of = conversion.record, conversion.onnx_shapes.__getitem__
    roles = Roles(conversion.source.graph, record.inputs)
    by_output = {name: roles.of(name, x.onnx_dtype, shape_of) for name, x in record.outputs.items()}
    return Evaluator(finalize(_as_given(conversion)), samples, by_output, conversion.options.aim)


def keep_float_graph(conversion: Conversion) -> None:
    """Keep the graph that accuracy is measured against, before any rewrite changes a result."""
    conversion.evaluator = evaluator_for(conversion, conversion.samples)


def moderate_masks(conversion: Conversion) -> None:
    masks.moderate_masks(conversion.graph.main, conversion.samples)


def scale_embedding_rows(conversion: Conversion) -> None:
    embeddings.scale_rows(conversion.graph.main)


def split_logarithms(conversion: Conversion) -> None:
    graph = conversion.graph
    if candidates := logarithms.find_candidates(graph.main):
        progress = conversion.next_pass(is_extra=True)
        observer = SpanObserver(function.argument for function in candidates.values())
        observe(graph, conversion.samples, observer, progress)
        logarithms.split(graph.main, candidates, observer.seen)


def make_folds(conversion: Conversion) -> None:
    """Prepare one fit for each fold, which will not see that fold's samples."""
    folds = conversion.folds.by_sample(len(conversion.samples))
    for fold in sorted(set(folds)) if any(folds) else ():
        held_out = frozenset(index for index, each in enumerate(folds) if each == fold)
        caches = replace(conversion.caches, weights=WeightCache())
        conversion.fold_fits.append(Fit(conversion.graph, conversion.config, caches, held_out))


def equalize_channels(conversion: Conversion) -> None:
    """Choose what to equalise on all samples. Each fold has a graph with factors of its own."""
    graph, is_searched = conversion.graph, conversion.options.quantize == "auto"
    if not (candidates := equalization.find_candidates(graph.main, is_searched)):
        return
    whole = ChannelObserver(candidates)
    observe(graph, conversion.samples, whole, conversion.next_pass(is_extra=True))
    if not (strengths := equalization.choose_strengths(candidates, whole.seen)):
        return
    for fit in conversion.fold_fits:
        fit.graph, copies = clone(graph)
        own = {copies[value]: strength for value, strength in strengths.items()}
        observer, progress = ChannelObserver(own), conversion.next_pass(is_extra=True)
        observe(fit.graph, conversion.samples, observer, progress, fit.held_out)
        found = equalization.find_candidates(fit.graph.main, is_searched)
        equalization.equalize(fit.graph.main, found, own, observer.seen)
    equalization.equalize(graph.main, candidates, strengths, whole.seen)


def calibrate(conversion: Conversion) -> None:
    samples, for_8_bits = conversion.samples, conversion.options.quantize != "int16"
    folds = conversion.folds.by_sample(len(samples))

    def calibrated(fit: Fit, observers: list[Observer]) -> QuantConfig:
        block = fit.graph.main
        statistics = logarithms.without_weight_feedback(block, Observer.statistics(observers))
        statistics = allow_for_certainty(block, masks.allow_for_masks(block, statistics))
        return replace(fit.config, statistics=statistics)

    every = observe_folds(conversion.graph, samples, folds, conversion.next_pass(), for_8_bits)
    for fold, fit in enumerate(conversion.fold_fits):
        others = every[:fold] + every[fold + 1 :]
        if fit.graph is not conversion.graph:
            progress = conversion.next_pass(is_extra=True)
            others = observe_folds(fit.graph, samples, folds, progress, for_8_bits, fold)
        fit.config = calibrated(fit, others)
    conversion.config = calibrated(conversion.whole_fit, every)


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
