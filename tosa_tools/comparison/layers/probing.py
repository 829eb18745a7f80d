"""Probes the layers of one sample until their errors are explained, or clearly cannot be."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tosa_tools.comparison.layers.checks import Check
from tosa_tools.comparison.layers.labeled import LabeledValue
from tosa_tools.comparison.layers.metrics import distance
from tosa_tools.comparison.layers.noise.perturbation import Perturbed
from tosa_tools.comparison.layers.tosa_tracer import TosaTracer
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import ExecutionError

# One probe explains most layers. A layer diverges only if none of this many does.
_MOST_PROBES = {Perturbed.FLOATS: 6, Perturbed.CONSTANTS: 24}
_PROBES_BEFORE_SATURATION = 4  # Saturation excuses elements, so it is the last explanation.


@dataclass
class Prober:
    candidate: TosaTracer
    reference: TosaTracer | None  # A reference that is a TOSA file rounds too.
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]
    forced: Mapping[str, Array]

    def explain(self, checks: Sequence[Check]) -> None:
        """Add probes to each check."""
        noisy = [c for c in checks if c.subject.tolerance.probed is Perturbed.CONSTANTS]
        tested = [c for c in checks if c.subject.systematic]
        suspects = [c for c in noisy if c.subject.systematic or not c.is_explained]
        for check, move in self._moves(suspects, Perturbed.SATURATION, 0):
            check.add_saturation(move)
        for check, move in self._moves(tested, Perturbed.ROUNDING, 0):
            check.add_to_systematic(move)
            if check.subject.tolerance.probed is Perturbed.CONSTANTS:
                check.add_probe(move)
        for kind, most in _MOST_PROBES.items():
            suspects = [check for check in checks if check.subject.tolerance.probed is kind]
            for seed in range(most):
                if seed == _PROBES_BEFORE_SATURATION:
                    for check in suspects:
                        if not check.is_explained:
                            check.allow_for_saturation()
                suspects = [check for check in suspects if not check.is_explained]
                for check, move in self._moves(suspects, kind, seed):
                    check.add_probe(move)

    def _moves(
        self, checks: Sequence[Check], kind: Perturbed, seed: int
    ) -> Iterator[tuple[Check, Array]]:
        """Yield each check that a probe reached, with the move of each of its elements."""
        got = self._probe(self.candidate, [c.subject.labeled for c in checks], kind, seed)
        theirs = [x for check in checks for x in check.subject.counterparts[:1]]
        other = self._probe(self.reference, theirs, kind, seed + 1) if self.reference else {}
        for check in checks:
            if (labeled := check.subject.labeled) in got:
                move = _difference(labeled.read(check.stored), labeled.read(got[labeled]))
                for x in check.subject.counterparts[:1]:
                    if x in other:
                        move = move - _difference(self.expected[x.tensor], x.read(other[x]))
                yield check, move

    def _probe(
        self, tracer: TosaTracer, targets: Sequence[LabeledValue], kind: Perturbed, seed: int
    ) -> dict[LabeledValue, Array]:
        got: dict[LabeledValue, Array] = {}
        while targets := [x for x in targets if x not in got]:
            try:
                values = [x.value for x in targets]
                tracer.probe(self.inputs, got.__setitem__, self.forced, values, kind, seed)
                break
            except ExecutionError:
                # A perturbed index or sum may be out of range. The layers after it can still run.
                targets = [x for x in targets if x not in got][1:]
        return got


def _difference(before: Array, after: Array) -> Array:
    """Return the signed move of each element. It is infinite where only one of them is finite."""
    size = distance(before, after)
    return np.where(after.ravel() < before.ravel(), -size, size)
