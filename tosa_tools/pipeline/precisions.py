"""Holds the stages that choose the precisions of a calibrated model, by rule or by search."""

from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from tosa_tools.diagnostics import Diagnostic
from tosa_tools.errors import ConversionError, cannot_convert, nearest_hint, wrong_option
from tosa_tools.ir.cloning import counterparts
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.provenance import Origin
from tosa_tools.messages import Message, Option
from tosa_tools.metrics.goal import Goal
from tosa_tools.pipeline import quantization
from tosa_tools.pipeline.conversion import Conversion, Fit
from tosa_tools.pipeline.passes import run_passes
from tosa_tools.quantizer.accuracy import Accuracy, ChoiceErrors
from tosa_tools.quantizer.expansion import expand_qdq
from tosa_tools.quantizer.planning import rules
from tosa_tools.quantizer.planning.groups import find_groups, is_run_time_float, with_pins
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.quantizer.search import report
from tosa_tools.quantizer.search.cost import CostModel
from tosa_tools.quantizer.search.ranking import rank_changes
from tosa_tools.quantizer.search.search import STANDARD_ERRORS, search
from tosa_tools.quantizer.search.sensitivity import Sensitivity
from tosa_tools.spec.types import DType

_LEAST_GAIN_DB = 2.0  # From clipping, which also takes room from data that was not seen.
_OVERFITTED_DB = 3.0
_LOWER = Message("if less will do, lower ", Option("min_snr"))
Build = Callable[[Conversion], None]  # Runs the stages from the lowering to a validated model.


def _pinned(conversion: Conversion, graph: Graph) -> dict[Value, DType]:
    """Return the types that the user asked for. A node's type holds for all that it touches."""
    options = conversion.options
    origins = {origin: None for operator in graph.main.operators for origin in operator.origins}
    names = [name for each in origins for name in (each.node, each.op_type)]
    names += [name for node in conversion.source.graph.node for name in (node.name, node.op_type)]
    by_node: dict[Origin, DType] = {}
    for pattern, type_name in options.precision.items():
        if not any(_matches(name, pattern) for name in names):
            reason = f"no node's name or type matches '{pattern}'; {nearest_hint(pattern, names)}"
            raise wrong_option("precision", reason)
        matching = (o for o in origins if _matches(o.node, pattern) or _matches(o.op_type, pattern))
        by_node |= dict.fromkeys(matching, DType(type_name.upper()))
    pinned: dict[Value, DType] = {}
    for operator in graph.main.operators:
        for dtype in (by_node[origin] for origin in operator.origins if origin in by_node):
            for value in filter(is_run_time_float, (*operator.inputs, *operator.outputs)):
                pinned[value] = max(dtype, pinned.get(value, dtype), key=lambda each: each.bits)
    ports, io_types = graph.named_ports(), conversion.config.io_types
    return {value: io_types[name] for name, value in ports if name in io_types} | pinned


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)  # A name may hold brackets.


def _by_rule(fit: Fit, activations: DType) -> Precisions:
    assert fit.config.statistics
    return rules.plan_precisions(fit.graph, fit.config.statistics, activations)


class _Trials:
    """Builds and measures files, at precisions that were planned for one fit's graph."""

    def __init__(self, build: Build, conversion: Conversion, planned: Fit) -> None:
        self._build, self._conversion, self._planned = build, conversion, planned.graph

    def _translated(self, precisions: Precisions, graph: Graph) -> Precisions:
        if graph is self._planned:
            return precisions
        return precisions.for_copy(counterparts(self._planned, graph))

    def _built(self, fit: Fit, precisions: Precisions) -> Graph:
        trial = self._conversion.for_trial(fit, self._translated(precisions, fit.graph))
        if fit.held_out:  # It only runs here, so it need not suit the device.
            quantization.lower_to_integers(trial)
            run_passes(trial.graph, partial(expand_qdq, is_calibrated=True))
            return finalize(trial.graph)
        self._build(trial)
        return trial.model.graph

    def whole(self, precisions: Precisions) -> Accuracy:
        """Measure the file that would be written. It was fitted to all of these samples."""
        conversion = self._conversion
        graph = self._built(conversion.whole_fit, precisions)
        return conversion.evaluator.measure([graph], conversion.next_pass())

    def cross_validated(self, precisions: Precisions) -> Accuracy:
        """Measure each sample on a file that was not fitted to it, unless there is only one."""
        conversion = self._conversion
        if not conversion.fold_fits:
            return self.whole(precisions)
        graphs = [self._built(fit, precisions) for fit in conversion.fold_fits]
        turns = conversion.folds.by_sample(len(conversion.samples))
        return conversion.evaluator.measure(graphs, conversion.next_pass(), turns)

    def adopt(self, precisions: Precisions, accuracy: Accuracy) -> None:
        conversion = self._conversion
        precisions = self._translated(precisions, conversion.graph)
        conversion.config = replace(conversion.config, precisions=precisions)
        conversion.record.snr_db, conversion.record.agreement = accuracy.snr_db, accuracy.agreement
        conversion.precision = report.node_precisions(conversion.graph.main, precisions)
        conversion.fold_fits = []
        conversion.end_passes()


def choose_by_rule(build: Build, conversion: Conversion) -> None:
    """Plan `int8` or `int16`. Clipped ranges are kept only if they are clearly better."""
    fit, options, outputs = conversion.whole_fit, conversion.options, conversion.judged_outputs
    by_rule = _by_rule(fit, DType(str(options.quantize).upper()))
    best = with_pins(fit.graph.main, by_rule, _pinned(conversion, fit.graph))
    trials = _Trials(build, conversion, fit)
    accuracy = trials.whole(best)
    assert fit.config.statistics
    if any(best[value].dtype is DType.INT8 for value in fit.config.statistics.clipped):
        other = trials.whole(clipped := best.clipped())
        surely = other.without_outliers().margin(options.aim, outputs, errors=1)
        if surely > accuracy.without_outliers().margin(options.aim, outputs) + _LEAST_GAIN_DB:
            best, accuracy = clipped, other
    if conversion.fold_fits:
        accuracy = trials.cross_validated(best).with_run(accuracy)
    hint = Message("try ", Option("quantize", "auto"), ", or ", _LOWER)
    if reasons := _shortfalls(accuracy, outputs, options.goal, hint):
        raise cannot_convert(reasons)
    trials.adopt(best, accuracy)


def choose_by_search(build: Build, conversion: Conversion) -> None:
    # The predictions need samples that the weights were not fitted to.
    fit, options = next(iter(conversion.fold_fits), conversion.whole_fit), conversion.options
    graph, outputs, aim = fit.graph, conversion.judged_outputs, options.aim
    assert fit.config.statistics
    groups = find_groups(graph.main, _by_rule(fit, DType.INT8), _pinned(conversion, graph))
    deviations = {name: conversion.evaluator.deviations(name) for name in outputs}
    gains = {name: 1 / np.where(each, each, 1) for name, each in deviations.items()}
    sensitivity = Sensitivity(graph, fit.config.statistics, groups, fit.caches.weights)
    samples = conversion.samples
    rounds, held_out = len(samples) // len(conversion.folds.originals), fit.held_out
    sensitivity.measure(
        samples, held_out or range(len(samples)), gains, conversion.next_pass(), rounds
    )
    noise, errors = sensitivity.noise(groups), list[ConversionError]()
    changes = rank_changes(graph.main, CostModel(graph.main, options.target), noise)
    trials = _Trials(build, conversion, fit)

    def attempt(precisions: Precisions) -> Accuracy | None:
        try:
            accuracy = trials.cross_validated(precisions)
            if accuracy.margin(aim, outputs, STANDARD_ERRORS) < 0:
                return accuracy
            return accuracy.with_run(trials.whole(precisions))
        except ConversionError as error:
            errors.append(error)
            return None

    if (best := search(groups, changes, attempt, outputs, aim)) is None:
        raise errors[0]
    accuracy, hint = best.accuracy, _LOWER
    if len(accuracy.runs) == 1:
        whole = trials.whole(best.precisions)
        if whole.margin(aim, outputs) > accuracy.margin(aim, outputs) + _OVERFITTED_DB:
            hint = Message("they go beyond each other, so give more to ", Option("calibration"))
        accuracy = accuracy.with_run(whole)
    if reasons := _shortfalls(accuracy, outputs, options.goal, hint):
        raise cannot_convert([*reasons, *report.worst_losses(best.levels, noise)])
    conversion.widened = report.widenings(best.levels, noise)
    trials.adopt(best.precisions, accuracy)


def _shortfalls(accuracy: Accuracy, outputs: list[str], goal: Goal, hint: str) -> list[Diagnostic]:
    found = []
    for name in (name for name in outputs if accuracy.margin(goal, [name]) < 0):
        if isinstance(errors := accuracy.worst(name), ChoiceErrors):
            got = f"agrees with the float model in only {errors.agreement():.1%}"
            asked = f"{goal.least_agreement(errors.majority):.1%}"
        else:
            got = f"is only {errors.snr_db():.1f} dB above its quantisation noise"
            asked = f"{goal.min_snr:g} dB"
        message = f"on held-out samples, output '{name}' {got}, and {asked} is asked for"
        found.append(Diagnostic("inaccurate", message, hint=hint))
    return found
