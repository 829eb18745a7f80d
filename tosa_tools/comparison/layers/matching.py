"""Decides which tensors the reference and the candidate have in common."""

from collections.abc import Mapping, Sequence

from tosa_tools.comparison.layers.labeled import LabeledValue, values_matched_by_name
from tosa_tools.comparison.layers.onnx_tracer import OnnxTracer
from tosa_tools.comparison.layers.tosa_tracer import TosaTracer
from tosa_tools.errors import wrong_option
from tosa_tools.spec.types import Array


def match_tensors(
    reference: OnnxTracer | TosaTracer,
    candidate: TosaTracer,
    inputs: Mapping[str, Array],
    outputs: Sequence[LabeledValue],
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
    if isinstance(reference, TosaTracer):
        shared = {x.tensor for x in reference.labeled_values} & {
            x.tensor for x in candidate.labeled_values
        }
        reference.labeled_values = [x for x in reference.labeled_values if x.tensor in shared]
    else:
        shared = _unambiguous(reference, candidate)
        held = {x.tensor for x in candidate.labeled_values}
        candidate.labeled_values += [
            x for x in outputs if x.tensor not in held and x.value.data is None
        ]
        shared |= {x.tensor for x in outputs}
    candidate.labeled_values = [x for x in candidate.labeled_values if x.tensor in shared]
    if not candidate.labeled_values and isinstance(reference, TosaTracer):
        raise wrong_option(
            "layers",
            "the two files have no tensor in common; "
            "convert both from the same ONNX model with tosa-convert",
        )
    if warnings and {x.tensor for x in candidate.labeled_values} <= {x.tensor for x in outputs}:
        warnings.append("no inner tensor matches, so an error cannot be traced to its node")
    return warnings


def _unambiguous(reference: OnnxTracer, candidate: TosaTracer) -> set[str]:
    """Return the candidate's tensor names, without any that could belong to either If branch.

    A target without COND_IF computes both branches, which may use the same names.
    """
    names = {x.tensor for x in candidate.labeled_values}
    operators = candidate.graph.main.operators
    if any(op.kind == "SELECT" and op.origin and op.origin.op_type == "If" for op in operators):
        return names - reference.reused_names
    return names
