"""Chooses the precisions of a calibrated model by rule, for `int8` and `int16`."""

import onnx

from tosa_tools.metrics.goal import Goal
from tosa_tools.options import ConvertOptions
from tosa_tools.pipeline.fit import Fit
from tosa_tools.pipeline.prepare import Prepared
from tosa_tools.pipeline.progress import Passes
from tosa_tools.quantizer.planning import rules
from tosa_tools.quantizer.planning.groups import with_pins
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.search import report
from tosa_tools.search.bisection import MOST_TRIALS
from tosa_tools.search.choice import Choice, judged_outputs, shortfalls
from tosa_tools.search.pins import pinned_types
from tosa_tools.search.trials import Trials
from tosa_tools.spec.types import DType
from tosa_tools.support.errors import cannot_convert
from tosa_tools.support.messages import Message, Option

_LEAST_GAIN_DB = 2.0  # From clipping, which also takes room from data that was not seen.
SILENT = Message("no sample sets off its alarm, so add some that do to ", Option("calibration"))


def ask_less(options: ConvertOptions) -> Message:
    change = ("raise ", Option("max_drop")) if options.max_drop else ("lower ", Option("min_snr"))
    return Message("if less will do, ", *change)


def by_rule(fit: Fit, activations: DType) -> Precisions:
    assert fit.config.statistics
    return rules.plan_precisions(fit.graph, fit.config.statistics, activations)


def choose_by_rule(
    prepared: Prepared, source: onnx.GraphProto, options: ConvertOptions, passes: Passes
) -> Choice:
    """Plan `int8` or `int16`. Clipped ranges are kept only if they are clearly better."""
    fit, aim = prepared.whole, Goal(options.aimed_snr)
    assert fit.config.statistics and prepared.reference and prepared.data
    outputs, trials = prepared.reference.results, Trials(prepared, fit, passes)
    planned = by_rule(fit, DType(str(options.quantize).upper()))
    pinned = pinned_types(fit, source, options.precision, prepared.data.stream.is_cut)
    best = with_pins(fit.graph.main, planned, pinned)
    built, accuracy = trials.whole(best)
    if any(best[value].dtype is DType.INT8 for value in fit.config.statistics.clipped):
        other, closer = trials.whole(clipped := best.clipped())
        surely = closer.without_outliers().margin(aim, outputs, errors=1)
        if surely > accuracy.without_outliers().margin(aim, outputs) + _LEAST_GAIN_DB:
            best, built, accuracy = clipped, other, closer
    if prepared.folds:
        accuracy = trials.cross_validated(best).with_run(accuracy)
    hint = Message("try ", Option("quantize", "auto"), ", or ", ask_less(options))
    hint = SILENT if prepared.has_silent_alarm else hint
    goal = Goal(options.required_snr, options.max_drop)
    if reasons := shortfalls(accuracy, judged_outputs(prepared.reference, options), goal, hint):
        raise cannot_convert([*reasons, *report.poor_forms(trials.losses_beyond_plan(best))])
    return Choice(built, accuracy, report.node_precisions(fit.graph.main, best))


def most_passes(quantize: str) -> int:
    """Return how many passes over the samples it can take to choose the precisions."""
    return 3 + 2 * MOST_TRIALS if quantize == "auto" else 3
