"""Puts the outcome of a search in words, with the names of ONNX's nodes."""

from collections.abc import Mapping, Sequence

from tosa_tools.ir.graph import Block
from tosa_tools.pipeline.lowering_check import LayerLoss
from tosa_tools.quantizer.analysis.filters import has_constant_weights
from tosa_tools.quantizer.planning.groups import Activations, Group, Level
from tosa_tools.quantizer.planning.precision import Precision, Precisions
from tosa_tools.search.precision_report import NodePrecision, Widening
from tosa_tools.search.ranking import Noise, as_db
from tosa_tools.support.diagnostics import Diagnostic

_MOST_BLAMED = 5
_HARMLESS_DB = 60.0


def node_precisions(block: Block, precisions: Precisions) -> dict[str, NodePrecision]:
    found: dict[str, NodePrecision] = {}
    for operator in block.operators:
        floats = [v for v in (operator.output, *operator.inputs) if v.dtype.is_float]
        for origin in operator.origins if floats else ():
            bits = found[origin.node].weight_bits if origin.node in found else None
            if has_constant_weights(operator) and origin == operator.origin:
                bits = max(bits or 0, precisions.weight_bits.get(operator.inputs[1], 8))
            dtype = precisions[floats[0]].dtype.value.lower()
            found[origin.node] = NodePrecision(origin.op_type, dtype, bits)
    return found


def _name(group: Group) -> str:
    if not isinstance(group, Activations):
        return f"the weights of {group.origins[0] if group.origins else 'a filter'}"
    if group.values[0].producer is None:
        return f"input '{group.values[0].name}'"
    return f"the result of {group.origins[0]}" if group.origins else "an inner tensor"


def _bits(level: Level) -> float:
    return level.dtype.bits if isinstance(level, Precision) else level


def widenings(levels: Mapping[Group, Level], noise: Noise) -> list[Widening]:
    found = []
    for group, level in levels.items():
        narrow = [noise[group][each] for each in group.levels if _bits(each) == 8]
        if narrow and _bits(level) > 8:
            found.append(Widening(_name(group), int(_bits(level)), as_db(min(narrow))))
    return sorted(found, key=lambda each: each.snr_db_at_8_bits)


def worst_losses(levels: Mapping[Group, Level], noise: Noise) -> list[Diagnostic]:
    """Name the groups that lose the most at these levels, or else at the next narrower ones."""

    def loss(group: Group) -> tuple[float, float]:
        return noise[group][levels[group]], max(noise[group].values())

    found = []
    for group in sorted(levels, key=loss, reverse=True)[:_MOST_BLAMED]:
        is_lossless = not noise[group][levels[group]]
        level = group.levels[0] if is_lossless else levels[group]
        message = (
            f"at {_bits(level)} bits, {_name(group)} alone would limit the outputs to about "
            f"{as_db(noise[group][level]):.0f} dB"
        )
        found.append(Diagnostic("inaccurate", message))
    return found


def poor_forms(losses: Sequence[LayerLoss]) -> list[Diagnostic]:
    """Name the nodes whose integer form is less accurate than their types allow."""
    found = []
    for loss in (x for x in losses[:_MOST_BLAMED] if x.lowered.snr_db < _HARMLESS_DB):
        planned, got = loss.planned.snr_db, loss.lowered.snr_db
        message = f"its integer form gives {got:.0f} dB, where its types allow {planned:.0f} dB"
        found.append(Diagnostic("inaccurate", message, **vars(loss.origin)))
    return found
