"""Says how a model's first output gives a class."""

from collections.abc import Collection
from dataclasses import dataclass
from math import prod

import numpy as np

from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.spec.types import Array, Shape


@dataclass(frozen=True)
class Classifier:
    """Reads the answer from a label, from the largest of some scores, or from a single score."""

    output: str
    classes: tuple[int, ...]  # The answers that it can give. Empty if the graph does not show them.
    size: int  # The number of answers for one sample.
    axis: int | None = None  # Of the scores.
    threshold: float | None = None  # Above which a single score means class 1.
    is_likely: bool = True  # Otherwise only labels or a goal for its top-1 make it a classifier.

    @staticmethod
    def of(
        output: str, shape: Shape, is_float: bool, roles: OutputRoles, input_sizes: Collection[int]
    ) -> "Classifier | None":
        size, long = prod(shape), [axis for axis, length in enumerate(shape) if length > 1]
        if not size or roles.is_matched:
            return None
        if roles.classes or (roles.is_choice and not is_float):
            return Classifier(output, roles.classes, size, is_likely=bool(roles.classes))
        is_probability = roles.pieces is None and bool(roles.probabilities)
        if not long:
            return Classifier(output, (0, 1), 1, None, is_probability / 2, is_probability)
        is_named = roles.class_axis is not None and shape[roles.class_axis] > 1
        axis = roles.class_axis if is_named and roles.class_axis is not None else long[-1]
        # A vector of its input's size is more likely a mask or a reconstruction than logits.
        are_logits = len(long) == 1 and roles.pieces is None and size not in input_sizes
        classes, is_likely = tuple(range(shape[axis])), is_named or are_logits
        return Classifier(output, classes, size // shape[axis], axis, is_likely=is_likely)

    def answers(self, values: Array) -> Array:
        if self.axis is not None:
            values = values.argmax(self.axis)
        elif self.threshold is not None:
            values = values > self.threshold
        return np.asarray(np.rint(np.nan_to_num(values, nan=-1)), np.int64).ravel()
