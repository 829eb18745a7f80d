"""Decides what to do about each slice whose run-time start may take it off its axis.

ONNX then gives a shorter slice. Lowering the later nodes with that length shows what follows.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from math import isqrt

from tosa_tools.frontend.containers import Item
from tosa_tools.frontend.errors import Malformed
from tosa_tools.frontend.facts import Facts, Index, MovingSlice, SliceKey
from tosa_tools.frontend.ranges.checks import Holds, RangeCheck
from tosa_tools.frontend.ranges.search import RangeSearch
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.core import Workspace, working_in
from tosa_tools.frontend.tensors.selections import Selected
from tosa_tools.frontend.walker import Walker
from tosa_tools.ir.builder import Builder
from tosa_tools.spec.types import Shape
from tosa_tools.support.diagnostics import Diagnostic


class Outcome(Enum):
    """Says what ONNX makes of a model in which a slice comes out shorter."""

    ERROR = auto()  # A later node needs the full length.
    OTHER_SHAPE = auto()  # An output changes its shape, which no file can follow.
    SAME_SHAPE = auto()  # The outputs only change their values, as after a mean.


@dataclass
class SlicePlan:
    indices: list[Index] = field(default_factory=list)
    checks: list[RangeCheck] = field(default_factory=list)
    to_mask: dict[SliceKey, Diagnostic] = field(default_factory=dict)
    refusals: list[Diagnostic] = field(default_factory=list)


def plan_slices(
    facts: Facts,
    search: Callable[[Sequence[Index], Sequence[RangeCheck]], RangeSearch],
    outcome: Callable[[Collection[SliceKey], int], Outcome],
) -> SlicePlan:
    """Plan for the slices that the inputs' ranges do not keep within their axes."""
    plan, slices = SlicePlan(), {_check(each): each for each in facts.slices}
    # The layers of a network often cut their tables at one position, and run off them together.
    groups: dict[object, list[RangeCheck]] = {}
    for check in search(facts.indices, [*slices]).failing() if slices else ():
        each = slices[check]
        groups.setdefault((each.start, each.length, each.inside), []).append(check)
    outcomes: dict[tuple[frozenset[SliceKey], int], Outcome] = {}  # A loop repeats its slices.
    for checks in groups.values():
        members = [slices[check] for check in checks]
        first, keys = members[0], frozenset(each.key for each in members)
        is_new = (trial := (keys, first.length)) not in outcomes
        if is_new:
            outcomes[trial] = outcome(*trial)
        if outcomes[trial] is Outcome.ERROR and first.inside:
            valid = first.inside[-1][0], first.inside[0][1]
            plan.indices += [Index(x.start, valid, x.is_conditional) for x in members]
            continue
        indices = [Index(first.start, ends, False) for ends in first.inside[:1]]
        if outcomes[trial] is not Outcome.SAME_SHAPE:
            plan.indices += indices
            plan.checks += checks
        elif is_new:
            refusal = search([*facts.indices, *indices], checks).diagnostics(checks)[0]
            if all(each.can_be_masked for each in members):
                plan.to_mask |= dict.fromkeys(keys, refusal)
            else:
                plan.refusals.append(refusal)
    return plan


def _check(each: MovingSlice) -> RangeCheck:
    problem = (
        f"its slice of {each.length} may run off an axis of {each.size}, "
        "where ONNX goes on with a shorter one and TOSA cannot"
    )
    return RangeCheck(each.start, each.inside, each.origin, problem, Holds.BY_PROOF)


def outcome_of_shorter(
    walker: Walker,
    facts: Facts,
    shapes: Sequence[Shape],
    keys: Collection[SliceKey],
    length: int,
) -> Outcome:
    """Try other lengths for some slices. `shapes` holds those of the model's outputs."""
    nodes = {key.outer_result for key in keys}
    for other in _other_lengths(length):
        trial = Facts(facts.masked, dict.fromkeys(keys, other))
        with working_in(Workspace(Builder(), [], trial)):
            results = walker.lower_again(nodes)
        if isinstance(results, list):
            is_same = all(map(_has_shape, results, shapes))
            return Outcome.SAME_SHAPE if is_same else Outcome.OTHER_SHAPE
        node, diagnostic = results
        # A node in another branch may never run.
        is_certain = node in nodes or not walker.has_branches(node)
        if diagnostic.code != Malformed.code or not is_certain:
            return Outcome.OTHER_SHAPE  # It is unknown, and a range that is recorded is safe.
    return Outcome.ERROR


def _other_lengths(length: int) -> Iterator[int]:
    """Yield one less, and each length that a Reshape into rows could still take.

    A length of 1 would broadcast against the full length, and the file does the same: it repeats
    the axis's last element. So a longer length is tried in its place.
    """
    small = [n for n in range(1, isqrt(length) + 1) if length % n == 0]
    for divisor in sorted({*small, *(length // n for n in small)}):
        yield length + 1 if length - divisor == 1 else length - divisor


def _has_shape(result: Item | None, shape: Shape) -> bool:
    result = result.dense if isinstance(result, Selected) else result
    return isinstance(result, Tensor) and result.shape == shape
