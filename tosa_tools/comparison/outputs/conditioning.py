"""Finds the outputs that the reference itself cannot compute to within the mismatch."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tosa_tools.comparison.metrics import OutputMetrics
from tosa_tools.comparison.outputs.running import compare_outputs
from tosa_tools.comparison.pairing import Pair
from tosa_tools.comparison.result import Result
from tosa_tools.data.samples import Samples
from tosa_tools.data.selection import selected
from tosa_tools.runtime.runners import Runner
from tosa_tools.spec.types import Array, is_float
from tosa_tools.support.errors import ExecutionError, NoReferenceError

_TRIALS = 4
_AS_FAR = 0.25  # Two draws of the same rounding noise differ by up to about this factor.


@dataclass
class _Perturbed:
    """Runs a model with each finite, non-zero float of the free inputs moved by one ulp."""

    runner: Runner
    fixed: Mapping[str, Array]
    random: np.random.Generator

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return self.runner.run({n: self._moved(x) for n, x in inputs.items()} | dict(self.fixed))

    def _moved(self, x: Array) -> Array:
        if not is_float(x.dtype):
            return x
        ends = np.where(self.random.random(x.shape) < 0.5, -np.inf, np.inf).astype(x.dtype)
        with np.errstate(all="ignore"):
            moved = np.nextafter(x, ends)
        return np.where(np.isfinite(x) & np.isfinite(moved) & (x != 0), moved, x)


def note_ill_conditioning(pair: Pair, samples: Samples, result: Result) -> None:
    """Set `reference_deviation` on each failed output that moves as far under a one-ulp change."""
    failed = {o.name: o for o in result.outputs if not o.ok and not o.problem}
    if not failed or pair.saved is not None or result.first_divergence:
        return
    if not result.states:
        worst = {o.largest_absolute.sample for o in failed.values() if o.largest_absolute}
        worst |= {o.worst_sample for o in failed.values() if o.worst_sample}
        samples = selected(samples, 0, worst)
    for trial in range(_TRIALS):
        if not (left := [o for o in failed.values() if o.reference_deviation is None]):
            break
        perturbed = _Perturbed(pair.reference, pair.fixed, np.random.default_rng(trial))
        with suppress(ExecutionError, NoReferenceError):
            own = compare_outputs(replace(pair, candidate=perturbed), samples, result.states)
            moved = {output.name: output for output in own.outputs}
            for output in left:
                if _moves_as_far(moved[output.name], output):
                    output.reference_deviation = _largest(moved[output.name])


def _largest(output: OutputMetrics) -> float:
    if output.nan_mismatches or output.inf_mismatches:
        return float("inf")
    return output.largest_absolute.error if output.largest_absolute else 0.0


def _moves_as_far(moved: OutputMetrics, output: OutputMetrics) -> bool:
    return bool(moved.outside) and _largest(moved) >= _AS_FAR * _largest(output)
