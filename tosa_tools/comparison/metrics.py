"""Measures how far an output is from its reference, over one sample or many."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tosa_tools.comparison.tolerance import FLOOR_DB, Policy, Tolerance
from tosa_tools.data.snr import OutputSnr, SignalToNoise
from tosa_tools.spec.types import Array, Shape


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
class _Classes:
    """Measures indices as one-hot vectors, since the distance between two of them means nothing."""

    counts: Counter[int] = field(default_factory=Counter)
    flips: int = 0

    def add(self, reference: Array, candidate: Array) -> None:
        values, counts = np.unique(reference, return_counts=True)
        self.counts.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        self.flips += int(np.count_nonzero(reference != candidate))

    @property
    def db(self) -> float:
        if not (total := self.counts.total()):
            return -math.inf
        spread = total - sum(count**2 for count in self.counts.values()) / total
        return SignalToNoise(spread or total, 2 * self.flips).db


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
    is_explained: bool = False  # Every layer is right, so the error is quantisation noise.
    is_state: bool = False  # It was fed back, so its error shows in the other outputs.
    # How far the reference moves when its inputs move by one ulp, if that rivals the mismatch.
    reference_move: float | None = None
    has_signal: bool = False  # The reference held more than zeros, NaN and infinities.
    _has_floor: bool = False
    _parts: Array | None = None
    _snr: OutputSnr = field(default_factory=OutputSnr)
    _classes: _Classes = field(default_factory=_Classes)
    _most_noise: float = -1.0
    _failing_alone: int = 0
    _tolerated: int = 0  # Of those, the ones that pass if the SNR of all samples does.

    @property
    def failed_samples(self) -> int:
        """Count the samples beyond the tolerance, unless noise accounts for all of them."""
        if self.problem or self.is_inaccurate:
            return self._failing_alone
        if self.is_explained and not (self.nan_mismatches or self.inf_mismatches):
            return 0
        if 0 < self.outside <= self.tolerance.max_outside_share * self.elements:
            return 0
        is_noise = (
            self.tolerance.min_snr_db is not None and self.snr_db >= self.tolerance.min_snr_db
        )
        return self._failing_alone - self._tolerated * is_noise

    @property
    def is_below_floor(self) -> bool:
        return self._has_floor and max(self.snr_db, self._classes.db) < FLOOR_DB

    @property
    def is_inaccurate(self) -> bool:
        return self.is_below_floor and not self.is_state

    @property
    def verdict(self) -> str:
        if not self.ok:
            return f"BELOW {FLOOR_DB:.0f} dB" if self.is_inaccurate else "DIFFERS"
        return "ok, quantisation noise" if self.outside else "ok"

    @property
    def ok(self) -> bool:
        return not (self.failed_samples or self.is_inaccurate)

    @property
    def snr_db(self) -> float:
        return self._snr.db

    def set_parts(self, parts: Array | None) -> None:
        """Say which part each element belongs to, before the first sample is added."""
        self._parts, self._snr = parts, OutputSnr(parts)

    def add(self, sample: str, reference: Array, candidate: Array, policy: Policy) -> Score:
        self.dtype, self.shape = reference.dtype.name, reference.shape
        tolerance, self._has_floor = policy.tolerance_for(reference), policy.has_floor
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
        if (noise := float(error @ error)) > self._most_noise:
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
        alone = OutputSnr(self._parts)
        for snr in (self._snr, alone):
            snr.add(reference, candidate)
        if self._has_floor and reference.dtype.kind == "i" and reference.itemsize > 2:
            self._classes.add(reference, candidate)
        return alone.db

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
            "inaccurate": self.is_inaccurate,
            "ill_conditioned": self.reference_move is not None,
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
