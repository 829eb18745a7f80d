"""Says what the signal of an output is, and which parts it has.

Signal is what varies with the input: each element's variance about its own mean. So anchors and a
mean spectrum are no signal. Each part has a signal-to-noise ratio of its own, and the worst counts.
"""

import numpy as np

from tosa_tools.metrics.columns import MOST_QUANTITIES, column_axes, group_columns, is_short_list
from tosa_tools.metrics.elements import FEWEST_SAMPLES, FP32_ROUNDING, ElementStatistics
from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.spec.types import Array

_FAR = 10  # Deviations.
_FEWEST_VALUES = 16  # That show the spread about one mean.


class Signal:
    """Is found from the reference's values alone. All arrays are flat."""

    def __init__(
        self, statistics: ElementStatistics, roles: OutputRoles, are_alike: bool = False
    ) -> None:
        """If the samples `are_alike`, they cannot tell what varies, however many they are."""
        self._statistics, size = statistics, statistics.mean.size
        self._center, self._weight = np.zeros(size), np.ones(size)
        self.parts: list[Array] = []  # The indices of each part's elements. Parts may overlap.
        self.steady = np.zeros(size, bool)  # What depends on the inputs, but never varied.
        varies = statistics.varies
        for number, elements in _pieces(roles, size).items():
            is_steady = not varies[elements].any()
            # Each of a few thresholds is an alarm, unless they are the classes of a one-hot code.
            are_alarms = number in roles.steps and is_short_list(statistics.shape, elements)
            if is_steady or (are_alarms and not statistics.has_steady_sum(number)):
                self.steady[elements] = ~varies[elements] & (number not in roles.fixed)
            if is_steady or are_alike or statistics.samples < FEWEST_SAMPLES:
                self._center[elements] = self._common_mean(elements)
                self.parts.append(elements)
                continue
            count = statistics.count[elements]
            self._center[elements] = statistics.mean[elements]
            self._weight[elements] = count / np.maximum(count - 1, 1)  # Bessel's correction.
            self.parts += [elements] if number in roles.probabilities else self._split(elements)

    def _common_mean(self, elements: Array) -> float:
        """Return the mean of all these values, or 0 if they have no spread to speak of."""
        statistics = self._statistics
        counts, means = statistics.count[elements], statistics.mean[elements]
        if (total := int(counts.sum())) < _FEWEST_VALUES:
            return 0.0
        mean = float(counts @ means / total)
        squares = statistics.squares[elements].sum() + counts @ np.square(means - mean)
        return mean if squares > total * (FP32_ROUNDING * mean) ** 2 else 0.0

    def _split(self, elements: Array) -> list[Array]:
        axes = column_axes(self._statistics.shape)
        groupings = [group_columns(self._statistics, elements, axis) for axis in axes]
        parts = [elements[x == n] for x in groupings if x.any() for n in range(x.max() + 1)]
        return parts or [elements]

    def by_part(self, energy: Array) -> Array:
        return np.array([energy[elements].sum() for elements in self.parts])

    def energy_in(self, values: Array) -> Array:
        """Return the energy of each part's signal in one sample."""
        return self.by_part(np.square(values - self._center) * self._weight)

    @property
    def energy(self) -> Array:
        """Return the energy of each part's signal in all samples."""
        statistics = self._statistics
        offsets = statistics.count * np.square(statistics.mean - self._center)
        return self.by_part((statistics.squares + offsets) * self._weight)

    def is_far_exceeded(self, others: Array) -> bool:
        """Return whether most of these further samples drive a quantity where it has never been."""
        moved = np.median(np.abs(others.reshape(len(others), -1) - self._statistics.mean), 0)
        is_far = moved > np.maximum(_FAR * np.sqrt(self._statistics.variance), self.deviations)
        return any(x.size and is_far[x].mean() >= 1 / MOST_QUANTITIES for x in self.parts)

    @property
    def jumps(self) -> Array:
        """Return the least by which each part can be wrong, which is 0 unless it only jumps."""
        pieces, least = self._statistics.pieces, self._statistics.least_jumps
        found = [least.get(pieces[x[0]], 0) if x.size else 0 for x in self.parts]
        return np.asarray(np.nan_to_num(found, posinf=0))

    @property
    def deviations(self) -> Array:
        """Return, for each element, the root mean square of its quietest part's signal."""
        found, counts = np.full(self._center.size, np.inf), self.by_part(self._statistics.count)
        for elements, power in zip(self.parts, self.energy / np.maximum(counts, 1), strict=True):
            found[elements] = np.minimum(found[elements], np.sqrt(power))
        return found


def _pieces(roles: OutputRoles, size: int) -> dict[int, Array]:
    if roles.pieces is None:
        return {0: np.arange(size)}
    numbers = roles.pieces.ravel()
    return {int(number): np.flatnonzero(numbers == number) for number in np.unique(numbers)}
