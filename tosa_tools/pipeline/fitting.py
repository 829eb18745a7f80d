"""Fits a float graph to the samples: once to all of them, and once without each fold."""

from dataclasses import replace

from tosa_tools.data.samples import Samples
from tosa_tools.devices.ethos_u.target import npu_of
from tosa_tools.ir.cloning import clone
from tosa_tools.ir.graph import Graph
from tosa_tools.pipeline.alarms import ranges_on
from tosa_tools.pipeline.calibration_data import CalibrationData
from tosa_tools.pipeline.fit import Fit
from tosa_tools.pipeline.progress import Passes
from tosa_tools.quantizer.calibration.channels import ChannelObserver
from tosa_tools.quantizer.calibration.observers import Observer, observe_folds
from tosa_tools.quantizer.calibration.running import observe
from tosa_tools.quantizer.calibration.spans import SpanObserver
from tosa_tools.quantizer.driver import Caches
from tosa_tools.quantizer.planning.rules import downstream
from tosa_tools.quantizer.probabilities import allow_for_certainty
from tosa_tools.quantizer.weights.cache import WeightCache
from tosa_tools.rewrites import (
    embeddings,
    equalization,
    joint_products,
    log_softmax,
    logarithms,
    masks,
    standardization,
)


def fit_folds(
    whole: Fit, data: CalibrationData, anomalies: Samples | None, quantize: str, passes: Passes
) -> tuple[Fit, list[Fit]]:
    """Rewrite the graph so that its values need fewer bits, and measure them."""
    graph, samples, turns = whole.graph, data.samples, data.fold_of_each_sample
    whole = replace(whole, caches=(caches := Caches()))
    masks.moderate_masks(graph.main, samples)
    embeddings.scale_rows(graph.main)
    log_softmax.take_logarithms_of_scores(graph.main)
    _standardize(graph, samples, passes)
    if candidates := logarithms.find_candidates(graph.main):
        observer = SpanObserver(function.argument for function in candidates.values())
        observe(graph, samples, observer, passes.start(is_expected=False))
        logarithms.split(graph.main, candidates, observer.seen)
    folds = [
        replace(
            whole,
            caches=replace(caches, weights=WeightCache()),
            held_out=frozenset(index for index, each in enumerate(turns) if each == fold),
        )
        for fold in (sorted(set(turns)) if any(turns) else ())
    ]
    if for_8_bits := quantize != "int16":
        folds = _equalized(graph, folds, data, quantize == "auto", passes)
    if quantize == "auto" and npu_of(whole.config.target):
        _join_products(graph, folds, samples, passes)
    every = observe_folds(graph, samples, turns, passes.start(is_expected=False), for_8_bits)
    for fold, fit in enumerate(folds):
        others = every[:fold] + every[fold + 1 :]
        if fit.graph is not graph:
            progress = passes.start(is_expected=False)
            others = observe_folds(fit.graph, samples, turns, progress, for_8_bits, fold)
        folds[fold] = _calibrated(fit, others, anomalies)
    return _calibrated(whole, every, anomalies), folds


def _standardize(graph: Graph, samples: Samples, passes: Passes) -> None:
    if layers := standardization.find_layers(graph.main):
        observer = ChannelObserver(layer.inputs[0] for layer in layers)
        observe(graph, samples, observer, passes.start(is_expected=False))
        poor = [x for x in layers if standardization.is_poor(x, observer.seen[x.inputs[0]])]
        standardization.standardize(graph.main, poor, observer.seen)


def _equalized(
    graph: Graph, folds: list[Fit], data: CalibrationData, may_widen_inputs: bool, passes: Passes
) -> list[Fit]:
    """Equalise the graph. Each fold gets a copy with factors of its own, in the same places."""
    if not (candidates := equalization.find_candidates(graph.main, may_widen_inputs)):
        return folds
    observe(graph, data.samples, whole := ChannelObserver(candidates), passes.start(False))
    if not (strengths := equalization.choose_strengths(candidates, whole.seen)):
        return folds
    equalized = []
    for fit in folds:
        copy, copies = clone(graph)
        own = {copies[value]: strength for value, strength in strengths.items()}
        observer = ChannelObserver(own)
        observe(copy, data.samples, observer, passes.start(False), fit.held_out)
        found = equalization.find_candidates(copy.main, may_widen_inputs)
        equalization.equalize(copy.main, found, own, observer.seen)
        equalized.append(replace(fit, graph=copy))
    equalization.equalize(graph.main, candidates, strengths, whole.seen)
    return equalized


def _join_products(graph: Graph, folds: list[Fit], samples: Samples, passes: Passes) -> None:
    if not (sums := joint_products.find_sums(graph.main).values()):
        return
    observer = ChannelObserver(product.inputs[0] for pair in sums for product in pair)
    observe(graph, samples, observer, passes.start(is_expected=False))
    factors = [joint_products.balance([observer.seen[x.inputs[0]] for x in pair]) for pair in sums]
    for each in dict.fromkeys([graph, *(fit.graph for fit in folds)]):
        joint_products.join_products(each.main, factors)


def _calibrated(fit: Fit, observers: list[Observer], anomalies: Samples | None) -> Fit:
    block, probed = fit.graph.main, ranges_on(fit.graph, anomalies) if anomalies else {}
    statistics = logarithms.without_weight_feedback(block, Observer.statistics(observers))
    statistics = allow_for_certainty(block, masks.allow_for_masks(block, statistics), probed)
    return replace(fit, config=replace(fit.config, statistics=statistics))


def outputs_behind_poles(fit: Fit) -> frozenset[str]:
    """Name the outputs that depend on a quotient whose divisor was seen with both signs."""
    assert fit.config.statistics
    operators, seen = fit.graph.main.operators, fit.config.statistics.ranges
    divisors = {op.output: seen.get(op.inputs[0]) for op in operators if op.kind == "RECIPROCAL"}
    reached = downstream(operators, (v for v, x in divisors.items() if x and x.low < 0 < x.high))
    return frozenset(name for name, value in fit.graph.named_outputs() if value in reached)
