"""Decides whether a result, whose scale comes from a proven bound, still shows quiet inputs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np

from tosa_tools.executor.program import evaluate
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.quantizer.probabilities import find_probabilities
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array

LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)  # Of the inputs' range, where real data may lie.
_MOST_ERROR = 0.5  # In what one step of the inputs does to the result.
_MOST_PROBABILITY_ERROR = 2.0**-10
_STEEP = 8  # A peak over the size at all levels but one.


def find_pieces(operators: Sequence[Operator], results: Iterable[Value]) -> dict[Value, Array]:
    """Number each element by the input of a CONCAT that it comes from. Probabilities get 0."""
    found, numbers, probabilities = dict[Value, Array](), count(1), find_probabilities(operators)

    def of(value: Value) -> Array:
        if value in probabilities or value not in found:
            return np.full(value.shape, value not in probabilities and next(numbers), np.float32)
        return found[value]

    for op in operators:
        first, *others = [value for value in op.inputs if value.data is None] or op.inputs
        follows = first in found and not others
        moves = op.kind == "CONCAT" or (follows and op.has(Trait.MOVEMENT))
        if moves and op.output.dtype.is_float:
            operands = [of(v) if v.data is None or v.dtype.is_float else v.data for v in op.inputs]
            found[op.output] = evaluate(op, operands)[0]
        elif follows and op.has(Trait.ELEMENTWISE) and first.shape == op.output.shape:
            found[op.output] = np.where(found[first], found[first], next(numbers))
    return {value: of(value) for value in results}


class Resolution:
    """Weighs each piece's rounding against what one step of the inputs does to it.

    Most results need that only near the inputs' zero points, since the tail of a Softplus may be
    lost. The peak of a steep one, such as Exp, says nothing of real data, so it needs all levels.
    """

    def __init__(self, pieces: Array, step: float) -> None:
        numbers, self._pieces = np.unique(pieces.ravel(), return_inverse=True)
        self._is_probability, self._step, self._peaks = numbers == 0, step, np.zeros(len(numbers))
        self.has_quantities = not self._is_probability.all()
        self._sums = defaultdict[float | None, Array](lambda: np.zeros((4, len(numbers))))

    def add_peaks(self, exact: Array) -> None:
        np.fmax.at(self._peaks, self._pieces, np.abs(exact).ravel())

    def add(self, level: float | None, exact: Array, nudged: Array, got: Array) -> None:
        """Add results, in steps. The level of the zero points is None."""
        terms = np.ones_like(exact), exact, nudged - exact, got - exact
        self._sums[level] += [np.bincount(self._pieces, np.square(x).ravel()) for x in terms]

    @property
    def is_lost(self) -> bool:
        sums = np.array(list(self._sums.values()))  # The zero points come first.
        sizes, moved, errors = np.sqrt(sums[:, 1:] / sums[:, :1]).swapaxes(0, 1)
        is_lost = (errors > moved * _MOST_ERROR) & (moved > 0)
        is_steep = self._peaks > _STEEP * np.maximum(sizes[0], np.sort(sizes, 0)[-2:][0])
        is_coarse = errors[0] * self._step > _MOST_PROBABILITY_ERROR
        of_quantities = is_lost[0] | (is_steep & is_lost.any(0))
        found = np.where(self._is_probability, is_coarse, of_quantities)
        return self.has_quantities and bool(found.any())
