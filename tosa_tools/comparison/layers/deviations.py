"""Runs the layers of one sample perturbed, until each is within tolerance or clearly is not."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.comparison.layers.checks import Check
from tosa_tools.comparison.layers.perturbation.perturber import Perturbed
from tosa_tools.comparison.layers.tosa_tracer import TosaTracer
from tosa_tools.metrics.errors import distance
from tosa_tools.runtime.labeled import LabeledValue
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError

_MOST_RUNS = 12  # One is enough for most layers.


@dataclass
class PerturbedRuns:
    candidate: TosaTracer
    reference: TosaTracer | None  # A reference that is a TOSA file rounds too.
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]
    forced: Mapping[str, Array]

    def add_to(self, checks: Sequence[Check]) -> None:
        for kind in (Perturbed.FLOATS, Perturbed.CONSTANTS):
            pending = [check for check in checks if check.compared.tolerance.perturbed is kind]
            for seed in range(_MOST_RUNS):
                pending = [check for check in pending if not check.is_within_tolerance]
                for check, deviation in self._deviations(pending, kind, seed):
                    check.add_deviation(deviation)
        # Saturation masks elements out, so it comes last.
        tested = [check for check in checks if check.compared.systematic]
        noisy = [x for x in checks if x.compared.tolerance.perturbed is Perturbed.CONSTANTS]
        pending = [x for x in noisy if x.compared.systematic or not x.is_within_tolerance]
        for check, deviation in self._deviations(pending, Perturbed.SATURATION, 0):
            check.add_saturation(deviation)
        for check, deviation in self._deviations(tested, Perturbed.ROUNDING, 0):
            check.add_to_systematic(deviation)

    def _deviations(
        self, checks: Sequence[Check], kind: Perturbed, seed: int
    ) -> Iterator[tuple[Check, Array]]:
        """Yield each check that the run reached, with how far each of its elements deviates."""
        got = self._run(self.candidate, [c.compared.labeled for c in checks], kind, seed)
        theirs = [x for check in checks for x in check.compared.counterparts[:1]]
        other = self._run(self.reference, theirs, kind, seed + 1) if self.reference else {}
        for check in checks:
            if (labeled := check.compared.labeled) in got:
                deviation = _difference(labeled.read(check.stored), labeled.read(got[labeled]))
                for x in check.compared.counterparts[:1]:
                    if x in other:
                        deviation -= _difference(self.expected[x.tensor], x.read(other[x]))
                yield check, deviation

    def _run(
        self, tracer: TosaTracer, targets: Sequence[LabeledValue], kind: Perturbed, seed: int
    ) -> dict[LabeledValue, Array]:
        got: dict[LabeledValue, Array] = {}
        while targets := [x for x in targets if x not in got]:
            try:
                values = [x.value for x in targets]
                tracer.run_perturbed(self.inputs, got.__setitem__, self.forced, values, kind, seed)
                break
            except ExecutionError:
                # A perturbed index or sum may be out of range. The layers after it can still run.
                targets = [x for x in targets if x not in got][1:]
        return got


def _difference(before: Array, after: Array) -> Array:
    """Return the signed change of each element. It is infinite where only one of them is finite."""
    size = distance(before, after)
    return np.where(after.ravel() < before.ravel(), -size, size)
