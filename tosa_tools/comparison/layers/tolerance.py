"""Decides how far each element of a layer may differ when the layer gets the reference's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.comparison.layers.perturbation.perturber import Perturbed
from tosa_tools.comparison.tolerance import Policy
from tosa_tools.ir.graph import Operator
from tosa_tools.ir.segments import Segment
from tosa_tools.metrics.errors import distance
from tosa_tools.reference.layers import Group
from tosa_tools.reference.onnx_graphs import is_rounding
from tosa_tools.runtime.labeled import LabeledValue
from tosa_tools.spec.types import Array

# The kernels of these operators have an absolute error, however small the result is.
_SATURATING = frozenset(
    {"Celu", "Cos", "Elu", "Erf", "GRU", "Gelu", "LSTM", "LogSoftmax", "Mish", "RNN", "Selu"}
    | {"Sigmoid", "Sin", "Softplus", "Tanh"}
)
_SATURATING_ERROR = 1e-6
# These are exact on equal inputs, so a tie cannot explain an error in a layer of one such node.
_EXACT = frozenset(
    {"ArgMax", "ArgMin", "Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "Hardmax", "Less"}
    | {"LessOrEqual", "Round", "Sign"}
)
HALF_STEP = 0.501
_FAINT_SHARE = 1 / 1024  # Of the peak. Where the two round in other places, less is no divergence.
# Of the peak: what the reference loses by rounding at run time, where a calibrated file does not.
_DYNAMIC_SHARE = 1 / 32
_INNER_STEPS = {1: 1, 2: 3}  # What roundings inside may add, by the bytes of a quantised tensor.


@dataclass(frozen=True)
class LayerTolerance:
    policy: Policy
    rounding: float  # The error of the last rounding, in the reference and in the candidate.
    perturbed: Perturbed | None  # What may explain an error beyond that.
    peak_share: float = 0.0
    is_approximate: bool = False  # It rounds inside, where the model itself rounds just once.

    @staticmethod
    def of(
        group: Group,
        policy: Policy,
        rounding: float,
        perturbed: Perturbed | None,
        segments: Sequence[Segment],
    ) -> "LayerTolerance":
        floor = 0.0 if group.op_types.isdisjoint(_SATURATING) else _SATURATING_ERROR
        rounds = any(map(is_rounding, group.op_types))
        policy = replace(policy, floor=floor, is_quantized=rounds)
        operators = [operator for segment in segments for operator in segment.operators]
        interpolates = any(op.kind == "TABLE" and op.output.dtype.bits > 8 for op in operators)
        if perturbed is Perturbed.CONSTANTS:
            is_dynamic = any(name.startswith("DynamicQuantize") for name in group.op_types)
            share = _DYNAMIC_SHARE if is_dynamic else _FAINT_SHARE
            return LayerTolerance(policy, rounding, perturbed, share)
        narrowing = [op for op in segments[0].operators if _narrows(op)]
        is_approximate = rounds and (interpolates or len(narrowing) > 1)
        return LayerTolerance(policy, rounding, perturbed, 0, is_approximate)

    def excess(self, reference: Array, wanted: Array, got: Array) -> Array:
        """Return how far each element of `got` exceeds the tolerance.

        `wanted` is the reference, flattened and clipped to the quantised range.
        """
        error = distance(wanted, got)
        if error.max() <= self.rounding:
            return np.zeros(error.shape)
        tolerance = self.policy.tolerance_for(reference)
        sizes = np.nan_to_num(np.abs(wanted.astype(np.float64)), posinf=0)
        allowed = tolerance.atol + self.rounding + tolerance.rtol * sizes
        allowed += self.peak_share * float(sizes.max())
        if self.is_approximate and reference.dtype.kind in "iu":
            allowed += _INNER_STEPS.get(reference.itemsize, 0)
        return np.asarray(np.maximum(error - allowed, 0))


def _narrows(operator: Operator) -> bool:
    return (
        operator.kind == "RESCALE"
        and operator.inputs[0].dtype.bits > 16 >= operator.output.dtype.bits
    )


def what_to_perturb(
    group: Group, segments: Sequence[Segment], values: Sequence[LabeledValue], is_calibrated: bool
) -> Perturbed | None:
    """Decide what may explain a layer's error beyond the tolerance.

    `values` are the labelled values that the layer reads and gives. `is_calibrated` means that
    one model rounds where the other does not.
    """
    operators = [operator for segment in segments for operator in segment.operators]
    kinds = {operator.kind for operator in operators}
    is_fixed_point = any(x.step for x in values) or not kinds.isdisjoint({"RESCALE", "TABLE"})
    if len(group.steps) == 1 and group.op_types <= _EXACT and not is_fixed_point:
        return None
    has_floats = any(operator.touches_floats for operator in operators)
    if is_calibrated and (has_floats or is_fixed_point):
        return Perturbed.CONSTANTS
    # Where the model itself rounds just once, a conversion promises to be within one step.
    roundings = [step for step in group.steps if is_rounding(step.origin.op_type)]
    if len({step.origin for step in roundings}) == 1 and roundings[-1] is group.steps[-1]:
        return Perturbed.FLOATS if has_floats else None
    return Perturbed.CONSTANTS if roundings or is_fixed_point else Perturbed.FLOATS
