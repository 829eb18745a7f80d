"""Makes attention masks moderate.

Before a softmax, a score is masked by adding or choosing a number such as -3.4e38 or -10000. No
scale spans that and the scores too, and a far smaller number gives the same zero.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tosa_tools.data.samples import Samples
from tosa_tools.ir.builder import constant, filled
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Block, Operator, Value
from tosa_tools.ir.quant_params import Range
from tosa_tools.quantizer.analysis.softmax import MASKED_SCORE, subtracted_maximum
from tosa_tools.quantizer.calibration.statistics import Statistics
from tosa_tools.spec.declaration import Trait

_MASKS = -9984.0  # -10000 as the 16-bit float types hold it, and all below.
_MODERATE = 2 * MASKED_SCORE


def _passes_scores_on(operator: Operator) -> bool:
    return operator.has(Trait.MOVEMENT) or operator.kind in ("ADD", "SELECT", "CAST")


def _finds_hidden_rows(operator: Operator) -> bool:
    """Return whether this is `max(mask) == -inf`, with which Attention finds rows without a key."""
    if operator.kind != "EQUAL" or not operator.inputs[0].made_by("REDUCE_MAX"):
        return False
    return (data := operator.inputs[1].data) is not None and bool(np.isneginf(data).all())


def _tests_for_mask(operator: Operator) -> bool:
    """Return whether this finds the rows without a key, before or after masks are moderated."""
    limit = operator.inputs[0].data if operator.kind == "GREATER" else None
    return _finds_hidden_rows(operator) if limit is None else bool((limit == MASKED_SCORE).all())


def _scores(block: Block) -> set[Value]:
    """Find the values that nothing but a softmax reads, moved or added to on the way."""
    users, scores = block.users(), set[Value]()

    def is_softmax(reader: Operator) -> bool:
        after = users.get(reader.output, [])
        if reader.output in block.outputs:
            return False
        if reader.kind == "REDUCE_MAX":
            return all(
                subtracted_maximum(each.output) is reader or _tests_for_mask(each) for each in after
            )
        return bool(subtracted_maximum(reader.output)) and all(each.kind == "EXP" for each in after)

    for value in (operator.output for operator in reversed(block.operators)):
        if value not in block.outputs and all(
            is_softmax(reader) or (_passes_scores_on(reader) and reader.output in scores)
            for reader in users.get(value, ())
        ):
            scores.add(value)
    return scores


def _moderated(value: Value) -> Value:
    if value.data is None or not value.dtype.is_float:
        return value
    masked = value.data <= _MASKS
    if len(np.unique(value.data[masked])) != 1:  # Numbers that differ are meant as numbers.
        return value
    return constant(np.where(masked, _MODERATE, value.data), value.dtype)


def _clamped_if_given(editor: Editor, addend: Value, is_mask: Callable[[str], bool]) -> Value:
    """Limit an additive mask that is a graph input."""
    source = addend
    while source.producer and source.producer.has(Trait.MOVEMENT):
        source = source.producer.inputs[0]
    is_given = source in editor.block.inputs and addend.dtype.is_float and is_mask(source.name)
    return editor.clamp(addend, _MODERATE, np.inf) if is_given else addend


def moderate_masks(block: Block, samples: Samples) -> None:
    def is_mask(name: str) -> bool:
        return any(np.any(sample.arrays.get(name, np.zeros(1)) <= _MASKS) for sample in samples)

    scores, changed = _scores(block), set[Value]()
    with Editor(block) as editor:
        for op in block.operators:
            editor.insert_before(op)
            editor.inherit(op)
            peak = _finds_hidden_rows(op) and op.inputs[0].producer
            if peak and peak.inputs[0] in scores:
                limit = filled(MASKED_SCORE, op.inputs[0].dtype, op.output.rank)
                editor.replace_all_uses(op.output, editor.emit("GREATER", limit, op.inputs[0]))
                editor.remove(op)
            before = list(op.inputs)
            if op.output in scores and (_passes_scores_on(op) or op.kind == "MUL"):
                editor.set_inputs(op, [_moderated(value) for value in op.inputs])
            if op.kind == "ADD" and op.output in scores:
                editor.set_inputs(op, [_clamped_if_given(editor, v, is_mask) for v in op.inputs])
            if op.output in scores and (op.inputs != before or not changed.isdisjoint(before)):
                changed.add(op.output)
                op.output.labels = ()  # It no longer holds ONNX's tensor.


def _switches(product: Operator) -> Iterator[Value]:
    """Yield the zeros and ones that a mask's constant is multiplied by, back to their source."""
    operator: Operator | None = product
    while operator and len(sources := [v for v in operator.inputs if v.data is None]) == 1:
        yield sources[0]
        operator = sources[0].made_by("SUB", "CAST", "RESHAPE", "TRANSPOSE", "TILE", "SLICE")


def allow_for_masks(block: Block, statistics: Statistics) -> Statistics:
    """Extend the ranges that a mask reaches, since the samples may have hidden nothing."""
    scores, needed = _scores(block), dict[Value, Range]()
    for op in block.operators:
        is_start = op.output in scores and any(
            value.data is not None and value.dtype.is_float and (value.data == _MODERATE).any()
            for value in op.inputs
        )
        if is_start and op.kind == "MUL":
            needed |= dict.fromkeys(_switches(op), Range(0, 1))
        if is_start or any(value in needed and value in scores for value in op.inputs):
            needed[op.output] = Range(_MODERATE, 0)
    ranges = {v: seen.joined(needed.get(v, seen)) for v, seen in statistics.ranges.items()}
    clipped = {value: each for value, each in statistics.clipped.items() if value not in needed}
    return replace(statistics, ranges=ranges, clipped=clipped)
