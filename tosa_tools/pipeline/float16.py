"""Holds the stage that narrows a float model to FP16, and what it tells the user."""

from dataclasses import replace
from itertools import count, islice

import numpy as np

from tosa_tools.errors import UsageError
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.precision_report import Fp32Node
from tosa_tools.messages import Message, Option
from tosa_tools.passes.float16 import rules, search
from tosa_tools.passes.float16.narrowing import Narrower
from tosa_tools.pipeline.conversion import Conversion
from tosa_tools.pipeline.quantization import evaluator_for
from tosa_tools.quantizer.accuracy import Accuracy
from tosa_tools.quantizer.calibration.running import observe
from tosa_tools.quantizer.evaluation import Evaluator
from tosa_tools.spec.types import Array, DType

_SEARCH_SAMPLES = 8
_FLOAT16 = Option("float16", True)


def narrow(conversion: Conversion) -> None:
    if conversion.is_quantized:
        raise UsageError(Message(_FLOAT16, " is for float models, and this one is quantised"))
    graph, narrower = conversion.graph, Narrower(conversion.graph)
    candidates = list(filter(rules.is_candidate, graph.operators()))
    reasons = dict.fromkeys(rules.unsafe_operators(graph, narrower), "operator")
    if conversion.options.calibration is None:
        chosen = rules.worthwhile([op for op in candidates if op not in reasons], graph)
        unmeasured = "nothing was measured, so FP16 may overflow or lose accuracy; give data with "
        conversion.warnings.append(Message(unmeasured, Option("calibration")))
    else:
        peaks = _measure_peaks(conversion)
        reasons = {op: "range" for op in candidates if rules.is_out_of_range(op, peaks)} | reasons
        safe = rules.worthwhile([op for op in candidates if op not in reasons], graph)
        chosen = _accurate_choice(conversion, narrower, [op for op in candidates if op in safe])
        reasons |= dict.fromkeys(safe - chosen, "accuracy")
    if candidates and not chosen:
        conversion.warnings.append("no operator could become FP16")
    conversion.record.float16 = bool(chosen)
    conversion.graph = narrower.narrowed(chosen)
    conversion.fp32_nodes = _fp32_nodes(graph, reasons)


def _measure_peaks(conversion: Conversion) -> dict[Value, float]:
    """Return each FP32 tensor's largest finite magnitude on the calibration data."""
    peaks: dict[Value, float] = {}

    def watch(value: Value, array: Array) -> None:
        if value.dtype is DType.FP32:
            peak = np.abs(array).max(initial=peaks.get(value, 0), where=np.isfinite(array))
            peaks[value] = float(peak)

    observe(conversion.graph, conversion.samples, watch, lambda *_: None)
    return peaks


def _accurate_choice(
    conversion: Conversion, narrower: Narrower, safe: list[Operator]
) -> set[Operator]:
    """Choose operators whose outputs reach the SNR on all the samples, and record that SNR.

    The search itself runs on the first few samples only.
    """
    aim, outputs, trials = conversion.options.aim, conversion.graph.output_names, count(1)
    quick, full = _evaluator(conversion, _SEARCH_SAMPLES), _evaluator(conversion, None)

    def measure(evaluator: Evaluator, chosen: set[Operator]) -> Accuracy:
        done = next(trials)
        conversion.progress(done, max(done + 1, search.MOST_TRIALS))
        with np.errstate(all="ignore"):  # A trial may overflow.
            return evaluator.measure([finalize(narrower.narrowed(chosen))], lambda *_: None)

    def noise(chosen: set[Operator]) -> float:
        return float(np.power(10, min(-measure(quick, chosen).margin(aim, outputs) / 10, 30)))

    for choice in search.shrinking_choices(safe, narrower, noise):
        chosen = rules.worthwhile(choice, conversion.graph)
        if (accuracy := measure(full, chosen)).margin(aim, outputs) >= 0:
            break
    conversion.record.snr_db, conversion.record.agreement = accuracy.snr_db, accuracy.agreement
    total = max(next(trials), search.MOST_TRIALS)
    conversion.progress(total, total)
    return chosen


def _evaluator(conversion: Conversion, most_samples: int | None) -> Evaluator:
    samples = conversion.samples
    size = min(len(samples), most_samples or len(samples))
    first = replace(samples, count=size, read=lambda: islice(samples, size))
    return evaluator_for(conversion, first)


def _fp32_nodes(graph: Graph, reasons: dict[Operator, str]) -> list[Fp32Node]:
    """List the ONNX nodes that keep some FP32 arithmetic, each with its first reason."""
    nodes: dict[str, Fp32Node] = {}
    for operator in graph.operators():
        if operator in reasons and (origin := operator.origin) and operator.shuffle is None:
            nodes.setdefault(origin.node, Fp32Node(origin.node, origin.op_type, reasons[operator]))
    return list(nodes.values())
