"""Measures how far an output is from its reference, over one sample or many."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tosa_tools.comparison.tolerance import Policy, Tolerance
from tosa_tools.metrics.accuracy import OutputAccuracy
from tosa_tools.metrics.goal import Goal
from tosa_tools.metrics.roles import OutputRoles
from tosa_tools.spec.types import Array, Shape

CLIPPED_SHARE = 0.25  # Of an error's energy. From so much, clipped inputs are called its cause.


@dataclass(frozen=True)
class Extreme:
    """Records the largest absolute or relative error, and where it occurred."""

    error: float
    sample: str
    index: tuple[int, ...]
    reference: float
    candidate: float


@dataclass(frozen=True, slots=True)
class Score:
    """Holds the result of one output on one sample."""

    ok: bool
    severity: float  # The largest error, as a multiple of the tolerance.
    max_abs_error: float = math.inf
    snr_db: float = -math.inf

    def to_json(self) -> dict[str, Any]:
        error, snr_db = finite_or_none(self.max_abs_error), finite_or_none(self.snr_db)
        return {"ok": self.ok, "max_abs_error": error, "snr_db": snr_db}


@dataclass
class OutputMetrics:
    """Accumulates one output's errors, over the elements that are finite in both models."""

    name: str
    dtype: str = ""
    shape: Shape = ()
    problem: str | None = None  # Why the values could not be compared.
    elements: int = 0
    finite: int = 0
    outside: int = 0  # Mismatches of NaN and infinity count too.
    nan_mismatches: int = 0
    inf_mismatches: int = 0
    largest_absolute: Extreme | None = None
    largest_relative: Extreme | None = None
    passing_atol: float = 0.0  # The smallest that passes every sample, with the rtol in use.
    passing_rtol: float = 0.0  # Likewise, with the atol in use.
    worst_sample: str | None = None
    tolerance: Tolerance = field(default_factory=Tolerance)  # That of the worst sample.
    severity: tuple[bool, float] = (False, -1.0)  # Whether it failed, and by how many tolerances.
    noisiest_sample: str | None = None
    is_rounding_noise: bool = False  # Every layer is right, so the error is quantisation noise.
    is_on_noise: bool = False  # A network gives all draws of noise nearly the same answer.
    is_state: bool = False  # It was fed back, so its error shows in the other outputs.
    # How far the reference moves when its inputs move by one ulp, if that rivals the mismatch.
    reference_deviation: float | None = None
    has_signal: bool = False  # The reference held more than zeros, NaN and infinities.
    roles: OutputRoles = field(default_factory=OutputRoles)  # Set before the first sample.
    goal: Goal = field(default_factory=lambda: Goal(0))
    noise: float = 0.0  # The energy of its error.
    clipping_noise: float = 0.0  # That of what clipping the inputs does to the reference.
    _accuracy: OutputAccuracy | None = None
    _most_noise: float = -1.0
    _failing_alone: int = 0
    _tolerated: int = 0  # Of those, the ones that pass if the SNR of all samples does.

    @property
    def failed_samples(self) -> int:
        """Count the samples beyond the tolerance, unless noise accounts for all of them."""
        if self.problem or self.is_inaccurate:
            return self._failing_alone
        if self.is_rounding_noise and not (self.nan_mismatches or self.inf_mismatches):
            return 0
        is_noisy = self.tolerance.min_snr_db is not None or self.tolerance.max_outside_share
        if is_noisy and self.roles.is_choice and self.goal.min_snr:
            return self._failing_alone * bool(self.nan_mismatches or self.inf_mismatches)
        if 0 < self.outside <= self.tolerance.max_outside_share * self.elements:
            return 0
        is_noise = (
            self.tolerance.min_snr_db is not None and self.snr_db >= self.tolerance.min_snr_db
        )
        return self._failing_alone - self._tolerated * is_noise

    @property
    def is_below_floor(self) -> bool:
        if self._accuracy is None or self.goal.is_waived:
            return False
        if (agreement := self.agreement) is None:
            snr_db = self._accuracy.snr_db_about_one_mean if self.is_on_noise else self.snr_db
            return self.goal.snr_margin(snr_db) < 0
        return self.goal.agreement_margin(agreement, self._accuracy.majority) < 0

    @property
    def is_clipped(self) -> bool:
        """Return whether clipped inputs account for much of its error."""
        return self.clipping_noise > CLIPPED_SHARE * self.noise

    @property
    def floor(self) -> str:
        """Put the goal into words."""
        if self._accuracy and self.roles.is_choice:
            return f"{self.goal.least_agreement(self._accuracy.majority):.1%} agreement"
        return f"{self.goal.min_snr:g} dB"

    @property
    def figure(self) -> str:
        """Put the accuracy into words."""
        if (agreement := self.agreement) is not None:
            return f"{agreement:.1%} agree"
        return "exact" if self.snr_db == math.inf else f"{self.snr_db:.1f} dB"

    @property
    def is_inaccurate(self) -> bool:
        return self.is_below_floor and not self.is_state

    @property
    def verdict(self) -> str:
        if self.is_clipped and (self.outside or not self.ok):
            return "ok, inputs clipped" if self.ok else "INPUTS CLIPPED"
        if not self.ok:
            return f"BELOW {self.floor}" if self.is_inaccurate else "DIFFERS"
        return "ok, quantisation noise" if self.outside else "ok"

    @property
    def ok(self) -> bool:
        return not (self.failed_samples or self.is_inaccurate)

    @property
    def snr_db(self) -> float:
        return self._accuracy.snr_db if self._accuracy else math.inf

    @property
    def agreement(self) -> float | None:
        """Return the share that is the same as the reference's, if it is a choice."""
        if self._accuracy is None or not self.roles.is_choice:
            return None
        return self._accuracy.agreement(self.goal)

    def add(self, sample: str, reference: Array, candidate: Array, policy: Policy) -> Score:
        self.dtype, self.shape = reference.dtype.name, reference.shape
        tolerance, self.goal = policy.tolerance_for(reference), policy.goal
        if reference.shape != candidate.shape:
            self.problem = f"shape {list(candidate.shape)}, expected {list(reference.shape)}"
            self.passing_atol = self.passing_rtol = math.inf
            score = Score(False, math.inf)
        else:
            with np.errstate(all="ignore"):
                score = self._add_values(sample, reference, candidate, tolerance)
        severity = not score.ok, score.severity
        self._failing_alone += not score.ok
        if severity > self.severity:
            self.severity, self.worst_sample, self.tolerance = severity, sample, tolerance
        return score

    def _add_values(
        self, sample: str, reference: Array, candidate: Array, tolerance: Tolerance
    ) -> Score:
        wanted, got = (x.astype(np.float64).ravel() for x in (reference, candidate))
        finite = np.isfinite(wanted) & np.isfinite(got)
        mismatches = self._add_special(wanted[~finite], got[~finite])
        self.elements += wanted.size
        self.finite += int(finite.sum())
        if not wanted.size:
            return Score(True, 0.0, 0.0, math.inf)
        self.has_signal |= bool(wanted[finite].any())
        size, error = np.where(finite, abs(wanted), 0), np.where(finite, abs(got - wanted), 0)

        def larger(known: Extreme | None, errors: Array) -> Extreme:
            at = int(errors.argmax())
            if known and known.error >= errors[at]:
                return known
            index = tuple(map(int, np.unravel_index(at, reference.shape)))
            return Extreme(float(errors[at]), sample, index, float(wanted[at]), float(got[at]))

        self.largest_absolute = larger(self.largest_absolute, error)
        self.largest_relative = larger(self.largest_relative, np.where(size > 0, error / size, 0))
        self.passing_atol = max(self.passing_atol, float((error - tolerance.rtol * size).max()))
        self.passing_rtol = max(self.passing_rtol, _largest_ratio(error - tolerance.atol, size))
        allowed = tolerance.atol + tolerance.rtol * size
        self.outside += int((error > allowed).sum()) + mismatches
        snr_db = self._add_power(reference, candidate)
        self.noise += (noise := float(error @ error))
        if noise > self._most_noise:
            self._most_noise, self.noisiest_sample = noise, sample
        if mismatches:
            return Score(False, math.inf)
        ok = _passes(tolerance, error, size, snr_db)
        self._tolerated += not ok and _passes(tolerance.for_one_of_many(), error, size, snr_db)
        return Score(ok, _largest_ratio(error, allowed), float(error.max()), snr_db)

    def _add_special(self, wanted: Array, got: Array) -> int:
        nans = int((np.isnan(wanted) != np.isnan(got)).sum())
        infinities = int(((wanted != got) & ~np.isnan(wanted) & ~np.isnan(got)).sum())
        self.nan_mismatches += nans
        self.inf_mismatches += infinities
        if nans or infinities:
            self.passing_atol = self.passing_rtol = math.inf
        return nans + infinities

    def _add_power(self, reference: Array, candidate: Array) -> float:
        """Add a sample to the SNR, and return that of this sample alone."""
        alone = OutputAccuracy(reference.shape, self.roles)
        alone.add(reference, candidate)
        if self._accuracy is None:
            self._accuracy = alone
        elif self._accuracy.shape == reference.shape:
            self._accuracy.add(reference, candidate)
        return alone.snr_db

    def to_json(self) -> dict[str, Any]:
        absolute, relative = self.largest_absolute, self.largest_relative
        return {
            "name": self.name,
            "ok": self.ok,
            "dtype": self.dtype,
            "shape": list(self.shape),
            "problem": self.problem,
            "max_abs_error": absolute.error if absolute else None,
            "max_abs_error_at": _location(absolute),
            "max_rel_error": relative.error if relative else None,
            "max_rel_error_at": _location(relative),
            "snr_db": None if self.problem or self.roles.is_choice else finite_or_none(self.snr_db),
            "agreement": self.agreement,
            "elements": self.elements,
            "outside": self.outside,
            "nan_mismatches": self.nan_mismatches,
            "inf_mismatches": self.inf_mismatches,
            **asdict(self.tolerance),
            "passing_atol": finite_or_none(self.passing_atol),
            "passing_rtol": finite_or_none(self.passing_rtol),
            "failed_samples": self.failed_samples,
            "worst_sample": self.worst_sample,
            "inaccurate": self.is_inaccurate,
            "clipped": self.is_clipped,
            "ill_conditioned": self.reference_deviation is not None,
        }


def _passes(tolerance: Tolerance, error: Array, size: Array, snr_db: float) -> bool:
    if tolerance.min_snr_db is not None and snr_db >= tolerance.min_snr_db:
        return True
    return not (error > tolerance.atol + tolerance.rtol * size).any()


def _largest_ratio(amounts: Array, bases: Array) -> float:
    return float(np.where(amounts > 0, amounts / bases, 0).max())


def finite_or_none(figure: float | None) -> float | None:
    return figure if figure is not None and math.isfinite(figure) else None


def _location(extreme: Extreme | None) -> dict[str, Any] | None:
    if extreme is None or not extreme.error:
        return None
    values = {"reference": extreme.reference, "candidate": extreme.candidate}
    return {"sample": extreme.sample, "index": list(extreme.index), **values}
