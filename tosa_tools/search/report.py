"""Puts the outcome of a search in words, with the names of ONNX's nodes."""

import math
from collections.abc import Mapping, Sequence

from tosa_tools.ir.graph import Block
from tosa_tools.pipeline.accuracy import Accuracy
from tosa_tools.pipeline.lowering_check import LayerLoss
from tosa_tools.quantizer.analysis.filters import has_constant_weights
from tosa_tools.quantizer.planning.groups import Activations, Group, Level, bits_of
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.search.losses import Loss
from tosa_tools.search.precision_report import NodePrecision, Widening
from tosa_tools.search.prediction.ranking import Noise, as_db
from tosa_tools.spec.types import DType
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.messages import Message, Option

_MOST_BLAMED = 5
_HARMLESS_DB, _EXACT_DB = 60.0, 100.0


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


def widenings(levels: Mapping[Group, Level], noise: Noise) -> list[Widening]:
    found = []
    for group, level in levels.items():
        narrow = [noise[group][each] for each in group.levels if bits_of(each) == 8]
        if narrow and bits_of(level) > 8:
            found.append(Widening(_name(group), int(bits_of(level)), as_db(min(narrow))))
    return sorted(found, key=lambda each: each.snr_db_at_8_bits)


def measured_loss(loss: Loss | None, levels: Mapping[Group, Level]) -> list[Diagnostic]:
    """Name the layer at which the accuracy is lost, with the bits that it has."""
    if loss is None:
        return []
    value, (before, after) = loss.value, map(_figure, (loss.before, loss.after))
    bits = [bits_of(x) for group, x in levels.items() if value in group.values]
    width = f", at {bits[0]} bits" if bits else ""
    if value.producer is None or value.producer.origin is None:
        what = f"input '{value.name}'" if value.producer is None else "an inner tensor"
        return [Diagnostic("inaccurate", f"rounding {what}{width}, leaves the outputs {after}")]
    message = (
        f"the loss is here{width}: the outputs are {before} up to this node, and {after} with it"
    )
    hint = Message("to keep it in float, cut the model before it with ", Option("outputs"))
    if bits and bits[0] <= DType.INT8.bits:
        hint = Message("allow it more bits than ", Option("precision"), " does")
    return [Diagnostic("inaccurate", message, hint=hint, **vars(value.producer.origin))]


def _figure(accuracy: Accuracy) -> str:
    seen = accuracy.as_seen()
    if (agreement := min(seen.agreement.values(), default=1)) < 1:
        return f"{agreement:.0%} the same"
    snr_db = min(seen.snr_db.values(), default=math.inf)
    return "exact" if snr_db > _EXACT_DB else f"at {snr_db:.0f} dB"


def poor_forms(losses: Sequence[LayerLoss]) -> list[Diagnostic]:
    """Name the nodes whose integer form is less accurate than their types allow."""
    found = []
    for loss in (x for x in losses[:_MOST_BLAMED] if x.lowered.snr_db < _HARMLESS_DB):
        planned, got = loss.planned.snr_db, loss.lowered.snr_db
        message = f"its integer form gives {got:.0f} dB, where its types allow {planned:.0f} dB"
        found.append(Diagnostic("inaccurate", message, **vars(loss.origin)))
    return found
