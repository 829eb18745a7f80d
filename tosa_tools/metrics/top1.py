"""Compares the answers of two classifiers on the same samples, and each with the labels."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tosa_tools.spec.types import Array

_Z = 1.96  # Standard errors, for an interval of 95%.


@dataclass(frozen=True)
class Top1:
    """Holds the shares that are right, and by how many points the TOSA file is worse."""

    onnx: float
    tosa: float
    drop: float
    interval: tuple[float, float]  # Of the drop, at 95%.

    def __str__(self) -> str:
        low, high = self.interval
        figures = f"top-1 {self.tosa:.1%}, and ONNX's {self.onnx:.1%}"
        return f"{figures}: {self.drop:.1f} points lost (95% interval {low:.1f} to {high:.1f})"


def top1_to_json(top1: Top1 | None) -> dict[str, Any]:
    if top1 is None:
        return {"top1": None, "top1_drop": None}
    drop = {"points": top1.drop, "interval": list(top1.interval)}
    return {"top1": {"onnx": top1.onnx, "tosa": top1.tosa}, "top1_drop": drop}


def fewest_samples(points: float, answers: int = 1) -> int:
    """Return how many samples must all keep their answers, to vouch for such a drop."""
    return math.ceil(_Z**2 * 100 / points / answers)


@dataclass(frozen=True, eq=False)
class Answers:
    """Holds arrays of [sample, answer]. Without labels, the reference's answers serve as those."""

    output: str
    wanted: Array
    got: Array
    labels: Array | None
    independent: float  # How many of the samples count. Repeated and overlapping ones do not.

    @property
    def truth(self) -> Array:
        return self.wanted if self.labels is None else self.labels

    @property
    def agreement(self) -> float:
        return float((self.wanted == self.got).mean())

    @cached_property
    def _losses(self) -> Array:
        return np.asarray((self.wanted == self.truth).mean(1) - (self.got == self.truth).mean(1))

    @property
    def drop(self) -> float:
        """Return the points of top-1 that are lost."""
        return float(100 * self._losses.mean())

    @property
    def reach(self) -> float:
        """Return how many more points other samples may lose.

        As in Wilson's interval, the variance is that at the interval's end. So a few samples vouch
        for little, even if none of them changed.
        """
        jump = max(np.abs(self._losses).max(), 1 / self.wanted.shape[1])
        share = _Z**2 / self.independent
        half = share * jump / 2
        return 100 * float(half + math.sqrt(half**2 + share * self._losses.var()))

    @property
    def most_drop(self) -> float:
        """Return the drop that the samples vouch for. A gain is luck, and is not counted on."""
        return max(self.drop, 0) + self.reach

    @property
    def top1(self) -> Top1 | None:
        if self.labels is None:
            return None
        onnx, tosa = (float((x == self.labels).mean()) for x in (self.wanted, self.got))
        return Top1(onnx, tosa, self.drop, (self.drop - self.reach, self.drop + self.reach))

    def margin(self, max_drop: float) -> float:
        """Return by how many decibels the noise could grow. Flips grow with its amplitude."""
        least = 100 * _Z**2 / self.independent / self.wanted.shape[1]
        floor = min(least, max_drop) * 0.9  # Less noise does not lower this part.
        return 20 * math.log10((max_drop - floor) / (self.most_drop - floor))

    def samples_to_vouch(self, max_drop: float) -> int | None:
        """Return about how many such samples would vouch for a drop, if any number would."""
        if (room := (max_drop - max(self.drop, 0)) / 100) <= 0:
            return None
        needed = _Z**2 * (float(self._losses.var()) + room / self.wanted.shape[1]) / room**2
        return int(np.ceil(needed * len(self.wanted) / self.independent))
