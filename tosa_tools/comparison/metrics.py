"""Measures how far an output is from its reference, over one sample or many."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tosa_tools.comparison.tolerance import Policy, Tolerance
from tosa_tools.data.snr import SignalToNoise
from tosa_tools.spec.types import Array, Shape, is_float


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
    _snr: SignalToNoise = field(default_factory=SignalToNoise)
    _failing_alone: int = 0
    _tolerated: int = 0  # Of those, the ones that pass if the SNR of all samples does.

    @property
    def failed_samples(self) -> int:
        if (
            0 < self.outside <= self.tolerance.max_outside_share * self.elements
            and not self.problem
        ):
            return 0
        is_noise = (
            self.tolerance.min_snr_db is not None and self.snr_db >= self.tolerance.min_snr_db
        )
        return self._failing_alone - self._tolerated * is_noise

    @property
    def verdict(self) -> str:
        return ("ok, quantisation noise" if self.outside else "ok") if self.ok else "DIFFERS"

    @property
    def ok(self) -> bool:
        return not self.failed_samples

    @property
    def snr_db(self) -> float:
        return self._snr.db

    def add(self, sample: str, reference: Array, candidate: Array, policy: Policy) -> Score:
        self.dtype, self.shape = reference.dtype.name, reference.shape
        tolerance = policy.tolerance_for(reference)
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
        snr_db = self._add_power(wanted[finite], error, is_float(reference.dtype))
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

    def _add_power(self, wanted: Array, error: Array, is_real: bool) -> float:
        if not is_real and wanted.size:
            wanted = wanted - wanted.mean()  # The zero point must not count as signal.
        snr = SignalToNoise.of(wanted, error)
        self._snr.add(snr)
        return snr.db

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
            "snr_db": None if self.problem else finite_or_none(self.snr_db),
            "elements": self.elements,
            "outside": self.outside,
            "nan_mismatches": self.nan_mismatches,
            "inf_mismatches": self.inf_mismatches,
            **asdict(self.tolerance),
            "passing_atol": finite_or_none(self.passing_atol),
            "passing_rtol": finite_or_none(self.passing_rtol),
            "failed_samples": self.failed_samples,
            "worst_sample": self.worst_sample,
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
