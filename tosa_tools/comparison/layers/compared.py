"""Works out how each labelled value of the candidate is judged, from the operators behind it."""

from collections.abc import Collection, Mapping

from tosa_tools.comparison.layers.checks import ComparedValue
from tosa_tools.comparison.layers.perturbation.perturber import Perturbed
from tosa_tools.comparison.layers.systematic import SystematicError
from tosa_tools.comparison.layers.tolerance import HALF_STEP, LayerTolerance, what_to_perturb
from tosa_tools.comparison.tolerance import Policy
from tosa_tools.ir.graph import Value
from tosa_tools.ir.segments import Segment
from tosa_tools.reference.layers import Group
from tosa_tools.reference.onnx_graphs import is_rounding
from tosa_tools.runtime.labeled import LabeledValue
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import DType


class ComparedValues:
    def __init__(
        self,
        candidate: Collection[LabeledValue],
        reference: Collection[LabeledValue],
        policy: Policy,
        is_calibrated: bool,
        output_steps: Mapping[str, float],
    ) -> None:
        """Prepare to judge the candidate's values. `reference` has those of a TOSA reference."""
        self._candidate, self._reference = _by_tensor(candidate), _by_tensor(reference)
        self._policy, self._is_calibrated = policy, is_calibrated
        self._output_steps = output_steps
        self._stops: dict[Value, list[LabeledValue]] = {}
        self._groups: dict[str, Group] = {}
        self.by_labeled: dict[LabeledValue, ComparedValue] = {}
        # The reference does not round these, since the candidate computes later layers without.
        self.bypassed: set[str] = set()
        # The candidate reads these in place of an equal tensor, which the reference may not round.
        self.substitutes: set[str] = set()

    def holders(self, tensor: str) -> list[LabeledValue]:
        return [*self._candidate.get(tensor, ()), *self._reference.get(tensor, ())]

    def add(self, groups: Mapping[str, Group]) -> None:
        self._groups |= groups
        for labeled in (x for tensor in groups for x in self.holders(tensor)):
            self._stops.setdefault(labeled.value, []).append(labeled)
        for tensor, group in groups.items():
            for labeled in self._candidate[tensor]:
                self.by_labeled[labeled] = self._compared(labeled, group)

    def _compared(self, labeled: LabeledValue, group: Group) -> ComparedValue:
        counterparts = self._reference.get(labeled.tensor, [])
        segments = [Segment.behind([x.value], self._stops) for x in (labeled, *counterparts[:1])]
        sources = [x for value in segments[0].sources for x in self._stops[value]]
        written = group.steps[-1].writes
        related = [x for x in sources if x.tensor in written]
        read = self._reads(group)
        earlier = next((x for x in self._stops[labeled.value] if x.tensor in read), None)
        if (is_constant := _is_constant(labeled, segments[0])) or earlier:
            self.bypassed.add(labeled.tensor)  # Its readers get another tensor than the forced one.
        self._note_bypassed(group, segments[0])
        values = [labeled, *counterparts[:1], *sources]
        perturbed = what_to_perturb(group, segments, values, self._is_calibrated)
        rounding = HALF_STEP * sum(x.step for x in (labeled, *counterparts[:1]))
        # Another output of the node was rounded before this one was made from it.
        siblings = {x.tensor for x in related} - {labeled.tensor}
        rounding += HALF_STEP * max((x.step for n in siblings for x in self.holders(n)), default=0)
        if related and not labeled.step:
            rounding += HALF_STEP * max(x.step for x in related)
        if any(map(is_rounding, group.op_types)):
            rounding += HALF_STEP * labeled.step
        if is_constant:
            rounding += self._output_steps.get(labeled.tensor, 0)
        tolerance = LayerTolerance.of(group, self._policy, rounding, perturbed, segments)
        systematic = _systematic(labeled, segments[0], tolerance)
        return ComparedValue(labeled, tolerance, counterparts, bool(related), earlier, systematic)

    def _reads(self, group: Group) -> set[str]:
        names = (name for step in group.steps for name in step.reads)
        return {name for name in names if isinstance(name, str) and name in self._groups}

    def _note_bypassed(self, group: Group, segment: Segment) -> None:
        """Find the tensors between what the operators of a layer read and what its nodes read."""
        near = self._reads(group)
        held = [{x.tensor for x in self._stops[value]} for value in segment.sources]
        unread = near.difference(*held)
        if _reads_unlabeled_input(segment):
            self.bypassed |= unread
        if not self.bypassed.isdisjoint(unread):
            self.substitutes.update(*(names for names in held if not names.isdisjoint(near)))
        known = near.union(map(str, group.steps[-1].writes))
        earlier = set().union(*(names for names in held if known.isdisjoint(names)))
        if not earlier or not any(x.step for name in earlier | near for x in self.holders(name)):
            return
        between = self._descendants(earlier, group)
        if near.isdisjoint(between):
            self.substitutes |= earlier
        pending = list(near & between - earlier)
        for name in pending:
            pending += (self._reads(self._groups[name]) & between - earlier).difference(pending)
        self.bypassed.update(pending)

    def _descendants(self, tensors: set[str], end: Group) -> set[str]:
        """Return the tensors, and those that are computed from them before the group `end`."""
        found = set(tensors)
        for name, group in self._groups.items():
            if name == end.tensor:
                break
            if not found.isdisjoint(self._reads(group)):
                found.add(name)
        return found


def _reads_unlabeled_input(segment: Segment) -> bool:
    operands = {x for operator in segment.operators for x in operator.inputs} - segment.sources
    return any(x.producer is None and x.data is None for x in operands)


def _is_constant(labeled: LabeledValue, segment: Segment) -> bool:
    values = [labeled.value, *(x for operator in segment.operators for x in operator.inputs)]
    return not segment.sources and all(x.producer or x.data is not None for x in values)


def _by_tensor(values: Collection[LabeledValue]) -> dict[str, list[LabeledValue]]:
    found: dict[str, list[LabeledValue]] = {}
    for labeled in values:
        found.setdefault(labeled.tensor, []).append(labeled)
    return found


def _systematic(
    labeled: LabeledValue, segment: Segment, tolerance: LayerTolerance
) -> SystematicError | None:
    """Set up the test for a gain or an offset, for a quantised value that something computes."""
    is_noisy = tolerance.perturbed is Perturbed.CONSTANTS
    is_narrow = labeled.value.dtype in (DType.INT8, DType.INT16)
    is_rounded = is_narrow and (is_noisy or tolerance.policy.is_quantized)
    is_real = labeled.step or labeled.value.dtype.is_float
    if not (is_rounded or (is_real and is_noisy)):
        return None
    if not labeled.value.rank or all(op.has(Trait.MOVEMENT) for op in segment.operators):
        return None
    # The test needs channels with weights of their own, so the last axis must still be theirs.
    channels = labeled.value.shape[-1]
    filters = [op.output.shape[-1] for op in segment.operators if op.has(Trait.CONVOLUTION)]
    if filters and filters[0] % channels:
        return None
    return SystematicError(channels, labeled.step or float(not is_real))
