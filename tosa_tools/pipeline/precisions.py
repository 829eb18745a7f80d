"""Holds the stages that choose the precisions of a calibrated model, by rule or by search."""

from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from tosa_tools.diagnostics import Diagnostic
from tosa_tools.errors import ConversionError, cannot_convert, nearest_hint, wrong_option
from tosa_tools.ir.graph import Value
from tosa_tools.ir.provenance import Origin
from tosa_tools.messages import Message, Option
from tosa_tools.pipeline.conversion import Conversion
from tosa_tools.quantizer.accuracy import Accuracy
from tosa_tools.quantizer.planning import rules
from tosa_tools.quantizer.planning.groups import find_groups, is_run_time_float, with_pins
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.quantizer.search import report
from tosa_tools.quantizer.search.cost import CostModel
from tosa_tools.quantizer.search.ranking import rank_changes
from tosa_tools.quantizer.search.search import Trial, search
from tosa_tools.quantizer.search.sensitivity import Sensitivity
from tosa_tools.spec.types import DType

DEFAULT_MIN_SNR = 25.0
_LEAST_GAIN_DB = 2.0  # From clipping, which also takes room from data that was not seen.
Build = Callable[[Conversion], None]  # Runs the stages from the lowering to a validated model.


def _pinned(conversion: Conversion) -> dict[Value, DType]:
    """Return the types that the user asked for. A node's type holds for all that it touches."""
    graph, options = conversion.graph, conversion.options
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


def _by_rule(conversion: Conversion, activations: DType) -> Precisions:
    assert conversion.config.statistics
    return rules.plan_precisions(conversion.graph, conversion.config.statistics, activations)


def _measured(conversion: Conversion, precisions: Precisions, build: Build) -> Accuracy:
    config = replace(conversion.config, precisions=precisions)
    trial = conversion.for_trial(config)
    build(trial)
    return conversion.judge.measure(trial.model.graph, conversion.next_pass())


def _judged_outputs(conversion: Conversion) -> list[str]:
    """Return the outputs that are no states, or all if there is nothing else."""
    names, states = conversion.graph.output_names, conversion.record.states.values()
    return [name for name in names if name not in states] or names


def choose_by_rule(build: Build, conversion: Conversion) -> None:
    """Plan `int8` or `int16`. Clipped ranges are kept only if they are clearly better."""
    activations = DType(str(conversion.options.quantize).upper())
    full = with_pins(conversion.graph.main, _by_rule(conversion, activations), _pinned(conversion))
    assert conversion.config.statistics
    can_clip = any(full[v].dtype is DType.INT8 for v in conversion.config.statistics.clipped)
    best, accuracy, outputs = full, _measured(conversion, full, build), _judged_outputs(conversion)
    if can_clip:
        other = _measured(conversion, clipped := full.clipped(), build)
        surely = min(other.usual(name, errors=1) for name in outputs)
        if surely > min(accuracy.usual(name) for name in outputs) + _LEAST_GAIN_DB:
            best, accuracy = clipped, other
    _adopt(conversion, best, accuracy.overall)


def choose_by_search(build: Build, conversion: Conversion) -> None:
    graph, statistics = conversion.graph, conversion.config.statistics
    assert statistics
    min_snr, outputs = conversion.options.min_snr or DEFAULT_MIN_SNR, _judged_outputs(conversion)
    groups = find_groups(graph.main, _by_rule(conversion, DType.INT8), _pinned(conversion))
    deviations = conversion.judge.deviations()
    gains = {name: 1 / np.where(deviations[name], deviations[name], 1) for name in outputs}
    sensitivity = Sensitivity(graph, statistics, groups, conversion.caches.weights)
    sensitivity.measure(conversion.samples, conversion.held_out, gains, conversion.next_pass())
    noise, errors = sensitivity.noise(groups), list[ConversionError]()
    changes = rank_changes(graph.main, CostModel(graph.main, conversion.config.target), noise)

    def attempt(precisions: Precisions) -> Accuracy | None:
        try:
            return _measured(conversion, precisions, build)
        except ConversionError as error:
            errors.append(error)
            return None

    if (best := search(groups, changes, attempt, outputs, min_snr)) is None:
        raise errors[0]
    if best.snr_db < min_snr:
        raise cannot_convert(
            [_shortfall(best, outputs, min_snr), *report.worst_losses(best.levels, noise)]
        )
    conversion.widened = report.widenings(best.levels, noise)
    _adopt(conversion, best.precisions, best.accuracy.held_out)


def _shortfall(best: Trial, outputs: list[str], min_snr: float) -> Diagnostic:
    worst = min(outputs, key=best.accuracy.held_out.__getitem__)
    message = (
        f"output '{worst}' reaches only {best.snr_db:.1f} dB on the held-out samples, "
        f"and {min_snr:g} dB is asked for"
    )
    if best.accuracy.overall[worst] > best.snr_db + 3:
        hint = Message("they go beyond the other samples, so give more to ", Option("calibration"))
    else:
        hint = Message("if less will do, lower ", Option("min_snr"))
    return Diagnostic("inaccurate", message, hint=hint)


def _adopt(conversion: Conversion, precisions: Precisions, snr_db: dict[str, float]) -> None:
    conversion.config = replace(conversion.config, precisions=precisions)
    conversion.record.snr_db = snr_db
    conversion.precision = report.node_precisions(conversion.graph.main, precisions)
    conversion.end_passes()
