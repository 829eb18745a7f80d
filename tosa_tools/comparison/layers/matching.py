"""Decides which tensors the two sides have in common."""

from collections.abc import Mapping, Sequence

from tosa_tools.comparison.layers.labeled import LabeledValue, named_sites
from tosa_tools.comparison.layers.onnx_tracer import OnnxTracer
from tosa_tools.comparison.layers.tosa_tracer import TosaTracer
from tosa_tools.errors import wrong_option
from tosa_tools.spec.types import Array


def match_sites(
    reference: OnnxTracer | TosaTracer,
    candidate: TosaTracer,
    inputs: Mapping[str, Array],
    outputs: Sequence[LabeledValue],
) -> list[str]:
    """Leaves each TOSA side with the sites that are to be compared, and returns any warnings."""
    warnings = []
    if isinstance(reference, TosaTracer) and not reference.sites:
        reference.name_sites()
    if not candidate.sites:
        candidate.sites = named_sites(candidate.graph.main, reference.trace(inputs, None).tensors)
        warnings.append(
            "the candidate does not record which ONNX tensors it holds, "
            "so layers are matched by name and shape"
        )
    if isinstance(reference, TosaTracer):
        shared = {site.tensor for site in reference.sites} & {s.tensor for s in candidate.sites}
        reference.sites = [site for site in reference.sites if site.tensor in shared]
    else:
        shared = _unambiguous(reference, candidate)
        held = {site.tensor for site in candidate.sites}
        candidate.sites += [s for s in outputs if s.tensor not in held and s.value.data is None]
        shared |= {site.tensor for site in outputs}
    candidate.sites = [site for site in candidate.sites if site.tensor in shared]
    if not candidate.sites and isinstance(reference, TosaTracer):
        raise wrong_option(
            "layers",
            "the two files have no tensor in common; "
            "convert both from the same ONNX model with tosa-convert",
        )
    if warnings and {site.tensor for site in candidate.sites} <= {site.tensor for site in outputs}:
        warnings.append("no inner tensor matches, so an error cannot be traced to its node")
    return warnings


def _unambiguous(reference: OnnxTracer, candidate: TosaTracer) -> set[str]:
    """A target without COND_IF computes both branches, which may use the same names."""
    names = {site.tensor for site in candidate.sites}
    operators = candidate.graph.main.operators
    if any(op.kind == "SELECT" and op.origin and op.origin.op_type == "If" for op in operators):
        return names - reference.reused_names
    return names
