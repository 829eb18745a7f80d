"""Searches for ranges of the seeded inputs that let the signal through to the outputs.

A random length may mask everything, and a random mask may turn everything into NaN. Both models
then give the same zeros or NaN, whatever their weights.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from tosa_tools.data.coercion import Expected
from tosa_tools.data.samples import Samples
from tosa_tools.reference.inputs.domains import Range
from tosa_tools.runtime.runners import Runner
from tosa_tools.spec.types import Array, is_float
from tosa_tools.support.errors import ExecutionError, NoReferenceError

Ranges = Mapping[str, Range]

_MOST_TRIALS, _MOST_SIZES = 48, 4
_ENOUGH, _BETTER = 0.4, 0.05  # Shares of an output's elements.
_FLOAT_RANGES = ((0.5, 1.0), (1.0, 1.0), (0.0, 0.0), (-0.1, 0.1), (-100.0, 100.0), (1.0, 100.0))
_INTEGER_RANGES = ((0.0, 1.0), (1.0, 1.0), (0.0, 0.0), (1.0, 100.0))


@dataclass(frozen=True)
class _Trial:
    ranges: Ranges
    shares: dict[str, float]  # Of each output's elements, those that the signal reaches.
    finite: float  # The share of the outputs' elements that are no NaN.

    @property
    def score(self) -> float:
        # NaN costs more than it hides, since a candidate may have no defined result for it.
        return float(np.mean([*self.shares.values()] or [0])) + self.finite + (self.finite == 1)

    @property
    def is_enough(self) -> bool:
        return self.finite == 1 and min(self.shares.values(), default=0) >= _ENOUGH


@dataclass(frozen=True)
class SignalSearch:
    reference: Runner
    drawn: Sequence[Expected]
    given: Mapping[str, Array]  # The inputs that are not drawn.
    outputs: Collection[str]  # Those that depend on the values of the drawn inputs.
    signal_outputs: Collection[str]  # Of those, the ones that the signal should reach.
    draw: Callable[[Ranges], Samples]  # It gives at least two samples.

    def best(self, start: Ranges, valid: Ranges) -> tuple[Ranges, list[str]]:
        """Return the ranges to draw from, within the `valid` ones, and the outputs not reached."""
        if not self.outputs:
            return start, []
        best = self._trial(start)
        has_integers = any(not is_float(port.dtype) for port in self.drawn)
        for change in islice(self._changes(valid), _MOST_TRIALS):
            is_float_change = all(is_float(p.dtype) for p in self.drawn if p.name in change)
            is_alive = best.finite == 1 and all(best.shares.values())
            if best.is_enough or (is_alive and (is_float_change or not has_integers)):
                break
            trial = self._trial({**best.ranges, **change})
            revives = sum(map(bool, trial.shares.values())) > sum(map(bool, best.shares.values()))
            if trial.score > best.score + (0 if revives else _BETTER):
                best = trial
        return best.ranges, [name for name, share in best.shares.items() if not share]

    def _changes(self, valid: Ranges) -> Iterator[Ranges]:
        """Yield other ranges to try: for the integers together and singly, and then the floats."""
        sizes = sorted({size for port in self.drawn for size in port.shape if size > 1})[::-1]
        # A length below the full one tests the padding too.
        lengths = [(size * share, size) for share in (0.5, 1) for size in sizes[:_MOST_SIZES]]
        small_first = sorted(self.drawn, key=lambda port: np.prod(port.shape))
        integers = [port for port in small_first if not is_float(port.dtype)]
        floats = [port for port in small_first if is_float(port.dtype)]
        for ports, choices in (
            (integers, [*lengths, *_INTEGER_RANGES]),
            (floats, [*_FLOAT_RANGES, *lengths[:_MOST_SIZES]]),
        ):
            groups = [[port] for port in ports] + [ports] * (len(ports) > 1)
            for choice in choices:
                for group in groups:
                    if change := {p.name: choice for p in group if _fits(p, choice, valid)}:
                        yield change

    def _trial(self, ranges: Ranges) -> _Trial:
        first, second = (sample.arrays for sample in islice(self.draw(ranges), 2))
        # Keep lengths and masks, so that only the signal can make the two runs differ.
        if signal := {p.name: second[p.name] for p in self.drawn if is_float(p.dtype)}:
            second = first | signal
        try:
            runs = [self.reference.run({**self.given, **inputs}) for inputs in (first, second)]
        except (ExecutionError, NoReferenceError):
            return _Trial(ranges, dict.fromkeys(self.outputs, 0.0), 0.0)
        shares = {name: self._share_reached(name, *runs) for name in self.outputs}
        finite = np.mean(
            [1 - np.isnan(run[x]).mean() for run in runs for x in self.outputs if run[x].size]
            or [1]
        )
        return _Trial(ranges, shares, float(finite))

    def _share_reached(self, name: str, *runs: Mapping[str, Array]) -> float:
        """Return the share of an output's elements that are finite, and differ between two runs."""
        first, second = (run[name] for run in runs)
        if not is_float(first.dtype) or name not in self.signal_outputs:
            return float(first.any())  # A count may well be the same in both.
        if first.shape != second.shape or not first.any():
            return 0.0
        return float((np.isfinite(first) & np.isfinite(second) & (first != second)).mean())


def _fits(port: Expected, choice: Range, valid: Ranges) -> bool:
    low, high = valid.get(port.name, (0, 1) if port.dtype == bool else (-np.inf, np.inf))
    return low <= choice[0] and choice[1] <= high and choice != valid.get(port.name)
