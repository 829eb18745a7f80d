"""Chooses the operators that are narrowed to FP16."""

from dataclasses import replace

import numpy as np

from tosa_tools.data.samples import Samples
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.metrics.elements import FEWEST_SAMPLES
from tosa_tools.pipeline.accuracy import Accuracy, QuantityErrors
from tosa_tools.pipeline.build import build
from tosa_tools.pipeline.evaluate import Reference, evaluate
from tosa_tools.pipeline.prepare import Prepared
from tosa_tools.pipeline.progress import Passes
from tosa_tools.quantizer.calibration.probes import with_perturbed
from tosa_tools.quantizer.calibration.running import observe
from tosa_tools.quantizer.float16 import rules, search
from tosa_tools.quantizer.float16.narrowing import Narrower
from tosa_tools.search.choice import Choice
from tosa_tools.search.precision_report import Fp32Node
from tosa_tools.spec.types import Array, DType
from tosa_tools.support.errors import ExecutionError, UsageError
from tosa_tools.support.messages import Message, Option

_SEARCH_SAMPLES = 8


def choose_narrowing(prepared: Prepared, passes: Passes) -> Choice:
    graph, reference, accuracy, warnings = prepared.whole.graph, prepared.reference, None, []
    narrower, candidates = Narrower(graph), list(filter(rules.is_candidate, graph.operators()))
    reasons = dict.fromkeys(rules.unsafe_operators(graph, narrower), "operator")
    if reference:
        peaks = _peaks(graph, reference.samples)
        reasons = {op: "range" for op in candidates if rules.is_out_of_range(op, peaks)} | reasons
    chosen = safe = rules.worthwhile([op for op in candidates if op not in reasons], graph)
    if reference and prepared.data:
        ordered = [op for op in candidates if op in safe]
        probed = _probed(reference) if prepared.data.folds.distinct < FEWEST_SAMPLES else None
        full, is_probed = probed or reference, probed is not None
        chosen, accuracy = _accurate_choice(graph, full, is_probed, narrower, ordered, passes)
        reasons |= dict.fromkeys(safe - chosen, "accuracy")
    else:
        unmeasured = "nothing was measured, so FP16 may overflow or lose accuracy; give data with "
        warnings.append(Message(unmeasured, Option("calibration")))
    narrowed = narrower.narrowed(chosen)
    assert narrowed.record
    narrowed.record = replace(narrowed.record, float16=bool(chosen))
    notes = [*warnings, *(["no operator could become FP16"] if candidates and not chosen else [])]
    built = build(replace(prepared.whole, graph=narrowed))
    return Choice(built, accuracy, fp32_nodes=_fp32_nodes(graph, reasons), warnings=notes)


def _peaks(graph: Graph, samples: Samples) -> dict[Value, float]:
    """Return each FP32 tensor's largest finite magnitude on the samples."""
    peaks: dict[Value, float] = {}

    def watch(value: Value, array: Array) -> None:
        if value.dtype is DType.FP32:
            peak = np.abs(array).max(initial=peaks.get(value, 0), where=np.isfinite(array))
            peaks[value] = float(peak)

    observe(graph, samples, watch, lambda *_: None)
    return peaks


def _probed(reference: Reference) -> Reference | None:
    """Add perturbed samples, which tell signal from constants, unless the model fails on them."""
    probed = reference.on(with_perturbed(reference.samples, FEWEST_SAMPLES - 1))
    try:
        return probed if probed.outputs else None
    except (ExecutionError, UsageError):
        return None


def _accurate_choice(
    graph: Graph,
    full: Reference,
    is_probed: bool,
    narrower: Narrower,
    safe: list[Operator],
    passes: Passes,
) -> tuple[set[Operator], Accuracy]:
    """Choose operators with which the outputs reach the goal on all the samples.

    The search itself runs on the first few samples only.
    """
    quick, outputs = full.on_first(_SEARCH_SAMPLES), graph.output_names
    passes.expect(search.MOST_TRIALS)

    def measure(reference: Reference, chosen: set[Operator]) -> Accuracy:
        with np.errstate(all="ignore"):  # A trial may overflow.
            found = evaluate(reference, [finalize(narrower.narrowed(chosen))], passes.start())
        # A model may hardly respond to perturbed copies, so they must not thin out a real sample.
        return found.with_each(QuantityErrors.at_peak) if is_probed else found

    def noise(chosen: set[Operator]) -> float:
        margin = measure(quick, chosen).margin(full.goal, outputs)
        return float(np.power(10, min(-margin / 10, 30)))

    for choice in search.shrinking_choices(safe, narrower, noise):
        chosen = rules.worthwhile(choice, graph)
        if (accuracy := measure(full, chosen)).margin(full.goal, outputs) >= 0:
            break
    return chosen, accuracy


def _fp32_nodes(graph: Graph, reasons: dict[Operator, str]) -> list[Fp32Node]:
    """List the ONNX nodes that keep some FP32 arithmetic, each with its first reason."""
    nodes: dict[str, Fp32Node] = {}
    for operator in graph.operators():
        if operator in reasons and (origin := operator.origin) and operator.shuffle is None:
            nodes.setdefault(origin.node, Fp32Node(origin.node, origin.op_type, reasons[operator]))
    return list(nodes.values())
