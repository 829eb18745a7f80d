"""Decides which tensors the reference and the candidate have in common."""

from collections.abc import Mapping
from dataclasses import replace

from tosa_tools.comparison.layers.tosa_tracer import TosaTracer
from tosa_tools.reference.tracing import OnnxTracer
from tosa_tools.runtime.labeled import LabeledValue, values_matched_by_name
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import wrong_option


def match_tensors(
    reference: OnnxTracer | TosaTracer,
    candidate: TosaTracer,
    inputs: Mapping[str, Array],
    is_calibrated: bool,
) -> list[str]:
    """Keep only the labelled values to compare in each TOSA tracer, and return any warnings."""
    warnings = []
    if isinstance(reference, TosaTracer) and not reference.labeled_values:
        reference.label_by_name()
    if not candidate.labeled_values:
        candidate.labeled_values = values_matched_by_name(
            candidate.graph.main, reference.trace(inputs, None).tensors
        )
        warnings.append(
            "the candidate does not record which ONNX tensors it holds, "
            "so layers are matched by name and shape"
        )
    tracers = [x for x in (candidate, reference) if isinstance(x, TosaTracer)]
    for tracer in () if is_calibrated else tracers:
        tracer.labeled_values = _rounded_by_the_model(tracer.labeled_values)
    if isinstance(reference, TosaTracer):
        _keep_common_parts(reference, candidate)
    shared = _tensors(candidate.labeled_values)
    if isinstance(reference, TosaTracer):
        shared &= _tensors(reference.labeled_values)
    else:
        shared -= _ambiguous(reference, candidate)
    outputs = set.intersection(*(_tensors(tracer.outputs) for tracer in tracers))
    for tracer in tracers:
        # An output is read as the caller reads it, so that its last operators are judged too.
        ends = [x for x in tracer.outputs if x.tensor in outputs]
        taken = {(x.value, x.tensor) for x in ends}
        kept = [x for x in tracer.labeled_values if x.tensor in shared]
        tracer.labeled_values = [x for x in kept if (x.value, x.tensor) not in taken] + ends
    if not candidate.labeled_values and isinstance(reference, TosaTracer):
        raise wrong_option(
            "layers",
            "the two files have no tensor in common; "
            "convert both from the same ONNX model with tosa-convert",
        )
    if warnings and shared <= outputs:
        warnings.append("no inner tensor matches, so an error cannot be traced to its node")
    return warnings


def _tensors(values: list[LabeledValue]) -> set[str]:
    return {labeled.tensor for labeled in values}


def _keep_common_parts(reference: TosaTracer, candidate: TosaTracer) -> None:
    """Compare whole tensors. If both files hold the same one part, that stands for the whole."""
    found = dict[str, set[object]]()
    for labeled in (*reference.labeled_values, *candidate.labeled_values):
        found.setdefault(labeled.tensor, set()).add(labeled.label.parts)
    for tracer in reference, candidate:
        tracer.labeled_values = [
            replace(x, label=replace(x.label, parts=()))
            for x in tracer.labeled_values
            if not x.label.parts or len(found[x.tensor]) == 1
        ]


def _rounded_by_the_model(values: list[LabeledValue]) -> list[LabeledValue]:
    """Leave out the real tensors of a quantised model, and keep the integers that it rounds to.

    Forcing any other would make the reference repeat a rounding that the conversion added.
    """
    return [labeled for labeled in values if not labeled.step]


def _ambiguous(reference: OnnxTracer, candidate: TosaTracer) -> set[str]:
    """Return the tensor names that could belong to either branch of an If.

    A target without COND_IF computes both branches, which may use the same names.
    """
    operators = candidate.graph.main.operators
    if any(op.kind == "SELECT" and op.origin and op.origin.op_type == "If" for op in operators):
        return reference.reused_names
    return set()
