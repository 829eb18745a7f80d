"""Chooses the precisions of a calibrated model, by rule or by search."""

import numpy as np
import onnx

from tosa_tools.metrics.goal import Goal
from tosa_tools.options import ConvertOptions
from tosa_tools.pipeline.accuracy import Accuracy
from tosa_tools.pipeline.build import Built
from tosa_tools.pipeline.fit import Fit
from tosa_tools.pipeline.prepare import Prepared
from tosa_tools.pipeline.progress import Passes
from tosa_tools.quantizer.planning import rules
from tosa_tools.quantizer.planning.groups import Group, find_groups, with_pins, with_wide_feedback
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.runtime.ports import Signature
from tosa_tools.search import report
from tosa_tools.search.bisection import MOST_TRIALS, STANDARD_ERRORS, search
from tosa_tools.search.choice import Choice, shortfalls
from tosa_tools.search.cost import CostModel
from tosa_tools.search.finishing import Finisher
from tosa_tools.search.pins import pinned_types
from tosa_tools.search.ranking import Noise, rank_changes
from tosa_tools.search.sensitivity import Sensitivity
from tosa_tools.search.trials import Trials
from tosa_tools.spec.types import DType
from tosa_tools.support.errors import ConversionError, cannot_convert
from tosa_tools.support.messages import Message, Option

_LEAST_GAIN_DB = 2.0  # From clipping, which also takes room from data that was not seen.
_OVERFITTED_DB = 3.0
_LOWER = Message("if less will do, lower ", Option("min_snr"))
_SILENT = Message("no sample sets off its alarm, so add some that do to ", Option("calibration"))


def _by_rule(fit: Fit, activations: DType) -> Precisions:
    assert fit.config.statistics
    return rules.plan_precisions(fit.graph, fit.config.statistics, activations)


def choose_by_rule(
    prepared: Prepared, source: onnx.GraphProto, options: ConvertOptions, passes: Passes
) -> Choice:
    """Plan `int8` or `int16`. Clipped ranges are kept only if they are clearly better."""
    fit, aim = prepared.whole, Goal(options.aimed_snr)
    assert fit.config.statistics and prepared.reference and prepared.data
    outputs, trials = prepared.reference.results, Trials(prepared, fit, passes)
    by_rule = _by_rule(fit, DType(str(options.quantize).upper()))
    pinned = pinned_types(fit, source, options.precision, prepared.data.stream.is_cut)
    best = with_pins(fit.graph.main, by_rule, pinned)
    built, accuracy = trials.whole(best)
    if any(best[value].dtype is DType.INT8 for value in fit.config.statistics.clipped):
        other, closer = trials.whole(clipped := best.clipped())
        surely = closer.without_outliers().margin(aim, outputs, errors=1)
        if surely > accuracy.without_outliers().margin(aim, outputs) + _LEAST_GAIN_DB:
            best, built, accuracy = clipped, other, closer
    if prepared.folds:
        accuracy = trials.cross_validated(best).with_run(accuracy)
    hint = Message("try ", Option("quantize", "auto"), ", or ", _LOWER)
    hint = _SILENT if prepared.has_silent_alarm else hint
    if reasons := shortfalls(accuracy, outputs, Goal(options.required_snr), hint):
        raise cannot_convert([*reasons, *report.poor_forms(trials.losses_beyond_plan(best))])
    return Choice(built, accuracy, report.node_precisions(fit.graph.main, best))


def choose_by_search(
    prepared: Prepared,
    source: onnx.GraphProto,
    options: ConvertOptions,
    passes: Passes,
    finisher: Finisher,
) -> Choice:
    # The predictions need samples that the weights were not fitted to.
    fit, aim = next(iter(prepared.folds), prepared.whole), Goal(options.aimed_snr)
    assert prepared.reference and prepared.data
    block, outputs = fit.graph.main, prepared.reference.results
    pinned = pinned_types(fit, source, options.precision, prepared.data.stream.is_cut)
    groups = find_groups(block, _by_rule(fit, DType.INT8), pinned)
    if prepared.data.stream.has_long_memory:
        # A small error can tip such a state onto another course, too seldom to be measured.
        groups = with_wide_feedback(fit.graph, groups)
    noise = _predicted_noise(prepared, fit, groups, passes)
    changes = rank_changes(block, CostModel(block, fit.config.target), noise)
    trials, errors, files = Trials(prepared, fit, passes), list[ConversionError](), list[Built]()

    def attempt(precisions: Precisions) -> Accuracy | None:
        try:
            accuracy = trials.cross_validated(precisions)
            if accuracy.margin(aim, outputs, STANDARD_ERRORS) < 0:
                return accuracy
            built, whole = trials.whole(precisions)
        except ConversionError as error:
            errors.append(error)
            return None
        if whole.margin(aim, outputs, STANDARD_ERRORS) >= 0:
            files[:] = [built]  # Each file that passes is cheaper than the one before.
        return accuracy.with_run(whole)

    if (best := search(groups, changes, attempt, outputs, aim)) is None:
        raise errors[0]
    accuracy, hint = best.accuracy, _SILENT if prepared.has_silent_alarm else _LOWER
    if not files:
        built, whole = trials.whole(best.precisions)
        if whole.margin(aim, outputs) > accuracy.margin(aim, outputs) + _OVERFITTED_DB:
            hint = Message("they go beyond each other, so give more to ", Option("calibration"))
        accuracy, files = accuracy.with_run(whole), [built]
    # Where the samples are too few to rule out flips, the search has ended at the most bits.
    if reasons := shortfalls(accuracy.as_seen(), outputs, goal := Goal(options.required_snr), hint):
        # What kept a more accurate file from being built is the better explanation.
        causes = errors[-1].errors if errors else report.worst_losses(best.levels, noise)
        forms = report.poor_forms(trials.losses_beyond_plan(best.precisions))
        raise cannot_convert([*reasons, *forms, *causes])
    unproven = shortfalls(accuracy, outputs, goal, hint)
    notes = [f"{each.message}, so the file has the most bits" for each in unproven]
    by_node = report.node_precisions(block, best.precisions)
    return Choice(files[0], accuracy, by_node, report.widenings(best.levels, noise), warnings=notes)


def most_passes(quantize: str) -> int:
    """Return how many passes over the samples it can take to choose the precisions."""
    return 2 + 2 * MOST_TRIALS if quantize == "auto" else 3


def _predicted_noise(prepared: Prepared, fit: Fit, groups: list[Group], passes: Passes) -> Noise:
    reference, data = prepared.reference, prepared.data
    assert reference and data and fit.config.statistics and fit.caches
    gains = {}
    for port in Signature.of(fit.graph).outputs:
        if port.name in reference.results:
            deviations = port.in_stored_layout(reference.deviations(port.name))
            gains[port.name] = 1 / np.where(deviations, deviations, 1)
    sensitivity = Sensitivity(fit.graph, fit.config.statistics, groups, fit.caches.weights)
    held_out = fit.held_out or range(len(data.samples))
    sensitivity.measure(data.samples, held_out, gains, passes.start(), data.rounds)
    return sensitivity.noise(groups)
