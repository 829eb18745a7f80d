"""Holds the stage that narrows a float model to FP16, and what it tells the user."""

import math
from copy import copy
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
from tosa_tools.pipeline.quantization import keep_float_graph
from tosa_tools.quantizer.accuracy import Judge
from tosa_tools.quantizer.calibration.running import observe
from tosa_tools.spec.types import Array, DType

DEFAULT_SNR_DB = 45.0  # A comparison asks 40 of such a file, on any data.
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
    goal, trials = conversion.options.min_snr or DEFAULT_SNR_DB, count(1)
    quick, full = _judge(conversion, _SEARCH_SAMPLES), _judge(conversion, len(conversion.samples))

    def measure(judge: Judge, chosen: set[Operator]) -> dict[str, float]:
        done = next(trials)
        conversion.progress(done, max(done + 1, search.MOST_TRIALS))
        with np.errstate(all="ignore"):  # A trial may overflow.
            ratios = judge.measure(finalize(narrower.narrowed(chosen)), lambda *_: None).overall
        return {name: -math.inf if math.isnan(db) else db for name, db in ratios.items()}

    def noise(chosen: set[Operator]) -> float:
        return float(np.power(10, min((goal - min(measure(quick, chosen).values())) / 10, 30)))

    for choice in search.shrinking_choices(safe, narrower, noise):
        chosen = rules.worthwhile(choice, conversion.graph)
        conversion.record.snr_db = measure(full, chosen)
        if min(conversion.record.snr_db.values()) >= goal:
            break
    total = max(next(trials), search.MOST_TRIALS)
    conversion.progress(total, total)
    return chosen


def _judge(conversion: Conversion, most_samples: int) -> Judge:
    samples, limited = conversion.samples, copy(conversion)
    size = min(len(samples), most_samples)
    limited.samples = replace(samples, count=size, read=lambda: islice(samples, size))
    keep_float_graph(limited)
    return limited.judge


def _fp32_nodes(graph: Graph, reasons: dict[Operator, str]) -> list[Fp32Node]:
    """List the ONNX nodes that keep some FP32 arithmetic, each with its first reason."""
    nodes: dict[str, Fp32Node] = {}
    for operator in graph.operators():
        if operator in reasons and (origin := operator.origin) and operator.shuffle is None:
            nodes.setdefault(origin.node, Fp32Node(origin.node, origin.op_type, reasons[operator]))
    return list(nodes.values())
