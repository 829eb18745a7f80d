"""Lowers NonMaxSuppression. Its result is padded to the most boxes that it can select."""

from dataclasses import dataclass

import numpy as np

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.lowerings.shape.indices import clamp_index
from tosa_tools.frontend.node import Node
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor
from tosa_tools.frontend.tensors.selections import SHAPED_BY_VALUES, Selected, Selection

_MOST_UNROLLED = 256
_NOTE = "The result is [padded, with a count](limits.md#outputs-of-varying-length)."


@dataclass(frozen=True)
class _Suppression:
    """Works on scores of [rows, boxes]. A box whose score is not above `dropped` is out."""

    is_centered: bool
    most_overlap: Tensor
    dropped: Tensor

    def _extent(self, boxes: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        a, b = (t.pick(boxes, 2, at) for at in (axis, axis + 2))
        return (
            (a - b * 0.5, a + b * 0.5) if self.is_centered else (t.minimum(a, b), t.maximum(a, b))
        )

    def _overlap(self, boxes: Tensor, best: Tensor) -> Tensor:
        sides = []
        for axis in (0, 1):
            (low, high), (own_low, own_high) = self._extent(boxes, axis), self._extent(best, axis)
            shared = t.maximum(t.minimum(high, own_high) - t.maximum(low, own_low), 0)
            sides.append((shared, high - low, own_high - own_low))
        shared, area, own_area = map(t.multiply, *sides)
        return (shared > 0) & (shared > self.most_overlap * (area + own_area - shared))

    def best(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the place of each row's best box, and whether that is still in the running."""
        at = t.argmax(scores, 1)
        return at, t.gather_rows(t.unsqueeze(scores, 2), at).reshape(-1, 1) > self.dropped

    def without(self, scores: Tensor, boxes: Tensor, at: Tensor) -> Tensor:
        """Drop each row's box at this place, and those that overlap it."""
        is_beaten = self._overlap(boxes, t.gather_rows(boxes, at))
        is_beaten |= t.equal(t.positions(scores.shape[1]).reshape(1, -1), at)
        # The outer choice lets a CPU skip the boxes that are out already.
        return t.where(scores > self.dropped, t.where(is_beaten, self.dropped, scores), scores)


def _unrolled(
    rule: _Suppression, boxes: Tensor, scores: Tensor, most: int, limit: Tensor
) -> tuple[Tensor, Tensor]:
    """Treat all classes at once. Return the flat places in the scores, and which of them count."""
    if most > _MOST_UNROLLED:
        hint = "lower max_output_boxes_per_class, or choose a target with loops"
        raise Unsupported(
            f"without a loop it selects at most {_MOST_UNROLLED} boxes, not {most}", hint
        )
    rows, size = scores.shape
    boxes = t.tile_at_run_time(t.unsqueeze(boxes, 1), (1, rows // boxes.shape[0], 1, 1))
    places, kept = [], []
    for turn in range(most):
        at, is_left = rule.best(scores)
        places.append(at + t.positions(rows).reshape(-1, 1) * size)
        kept.append(is_left & (limit > turn))
        scores = rule.without(scores, boxes.reshape(rows, size, 4), at)
    return t.concat(places, 1).reshape(-1), t.concat(kept, 1).reshape(-1)


def _looped(
    rule: _Suppression, boxes: Tensor, scores: Tensor, most: int, limit: Tensor
) -> tuple[Tensor, Tensor]:
    """Treat one class after the other, each until no box is left. Return places and their count."""
    (rows, size), zero = scores.shape, t.constant([[0]], np.int32)
    bound = rows * most

    def for_row(row: Tensor, places: Tensor, count: Tensor) -> list[Tensor]:
        row = clamp_index(row, 0, rows - 1)
        own = scores if rows == 1 else t.take(scores, row.reshape(1), 0)
        picture = t.cast(row, np.int32).reshape(1) if boxes.shape[0] > 1 else None
        theirs = (
            boxes
            if picture is None
            else t.take(boxes, _quotient(picture, rows // boxes.shape[0]), 0)
        )
        end = count + t.minimum(limit, most)

        def select(
            left: Tensor, at: Tensor, _: Tensor, places: Tensor, count: Tensor
        ) -> list[Tensor]:
            place = (row * size + at).reshape(1, 1, 1)
            places = t.scatter_rows(places, clamp_index(count, 0, bound - 1), place)
            left = rule.without(left, theirs, at)
            return [left, *rule.best(left), places, count + 1]

        state = [own, *rule.best(own), places, count]
        return [row + 1, *t.while_loop(lambda *x: x[2] & (x[4] < end), select, state)[3:]]

    state = [zero, t.full((1, bound, 1), 0, np.int32), zero]
    _, places, count = (
        t.while_loop(lambda row, *_: row < rows, for_row, state) if rows > 1 else for_row(*state)
    )
    return clamp_index(places.reshape(-1), 0, scores.size - 1), clamp_index(
        count.reshape(1), 0, bound
    )


def _quotient(x: Tensor, divisor: int) -> Tensor:
    return t.elementwise("INTDIV", np.floor_divide, t.alike(x, divisor))


def _dropped(node: Node, scores: Tensor, threshold: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the scores without NaN, and the score of a box that is out."""
    if threshold is not None and threshold.size:
        dropped = t.cast(threshold, np.float32).reshape(1, 1)
        return t.where(scores > dropped, scores, dropped), dropped
    if node.options.for_integers and not node.options.may_loop:
        return scores, t.reduce("MIN", scores, [0, 1]) - 1
    lowest = float(np.finfo(np.float32).min)
    return t.where(scores > lowest, scores, lowest), t.constant([[-np.inf]], np.float32)


@lowering("NonMaxSuppression", since=10, note=_NOTE)
def non_max_suppression(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor | Selected:
    fits = scores.rank == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
    require(fits, f"boxes {list(boxes.shape)} do not fit scores {list(scores.shape)}")
    (_, classes, size), given = scores.shape, max_output_boxes_per_class
    limit = t.clamp(t.constant(0) if given is None else given.reshape(), 0, size)
    if not (most := size if limit.data is None else int(limit.data)) or not scores.size:
        return t.full((0, 3), 0, np.int64)
    rows, dropped = _dropped(node, t.cast(scores, np.float32).reshape(-1, size), score_threshold)
    overlap = t.constant(0, np.float32) if iou_threshold is None else iou_threshold
    rule = _Suppression(bool(center_point_box), t.cast(overlap, np.float32).reshape(1, 1), dropped)
    arguments = rule, t.cast(boxes, np.float32), rows, most, t.cast(limit, np.int32)
    refusal = node.diagnose(Unsupported(SHAPED_BY_VALUES))
    if node.options.may_loop and rows.data is None:
        places, count = _looped(*arguments)
        selection = Selection(t.positions(places.size) < count, refusal, count)
    else:
        places, kept = _unrolled(*arguments)
        selection = Selection(kept, refusal)
    row = _quotient(places, size) if rows.shape[0] > 1 else t.full(places.shape, 0, np.int32)
    batch = _quotient(row, classes)
    pieces = (batch, scores.shape[0]), (row - batch * classes, classes), (places - row * size, size)
    triples = t.cast(t.stack([clamp_index(x, 0, n - 1) for x, n in pieces], 1), np.int64)
    if triples.data is not None and selection.mask.data is not None:
        return t.constant(triples.data[selection.mask.data])
    return Selected(triples, 0, selection)
