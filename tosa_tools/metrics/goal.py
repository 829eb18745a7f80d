"""States how accurate the outputs must be."""

import math
from dataclasses import dataclass

_MOST_LOSS = 0.05  # The share of choices that may differ.
_LOOSEST_SHARE = 0.25


@dataclass(frozen=True)
class Goal:
    """A `min_snr` of 0 asks for no accuracy, of choices either."""

    min_snr: float
    max_drop: float | None = None  # The points of top-1 that a classifier may lose.

    @property
    def is_waived(self) -> bool:
        return not self.min_snr

    @property
    def selected_share(self) -> float:
        """Return how far a selected float may be off, in deviations of its signal.

        Normal noise at `min_snr` stays within that for 19 values in 20.
        """
        return float(min(2 * 10 ** (-self.min_snr / 20), _LOOSEST_SHARE))

    def least_agreement(self, majority: float) -> float:
        """Return the agreement that a choice needs, if its commonest answer has this share.

        Where one answer is nearly always right, a constant must still not pass.
        """
        return 1 - (min(_MOST_LOSS, (1 - majority) / 2) or _MOST_LOSS)

    def snr_margin(self, snr_db: float) -> float:
        """Return by how many decibels a ratio passes. Below 0 it fails."""
        return math.inf if self.is_waived else snr_db - self.min_snr

    def agreement_margin(self, agreement: float, majority: float) -> float:
        """Return by how many decibels the noise could grow. Flips grow with its amplitude."""
        if self.is_waived or agreement >= 1:
            return math.inf
        ratio = (1 - self.least_agreement(majority)) / (1 - agreement)
        return round(20 * math.log10(ratio), 9)  # Exactly the allowed loss passes.
