"""Holds what Vela measured for each file that a search tried. It imports little, for `Model`."""

from dataclasses import dataclass
from typing import Any

from tosa_tools.metrics.top1 import Top1, top1_to_json
from tosa_tools.support.messages import Message, Option


@dataclass(frozen=True)
class Cost:
    cycles: int
    sram_bytes: int
    flash_bytes: int


@dataclass(frozen=True)
class LoggedTrial:
    """Holds a file's cost, and its accuracy by output if it was calibrated."""

    cost: Cost
    snr_db: dict[str, float]
    agreement: dict[str, float]
    rewrites: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return vars(self.cost) | {name: x for name, x in vars(self).items() if name != "cost"}


@dataclass(frozen=True)
class Alternative:
    """Describes a measured file that no other beats in everything."""

    cost: Cost
    snr_db: dict[str, float]
    agreement: dict[str, float]
    top1: Top1 | None
    keywords: dict[str, Any]  # With these and the same model and data, `convert` gives it.
    misses: tuple[str, ...]  # Any of 'accuracy', 'SRAM' and 'flash'.
    is_chosen: bool

    @property
    def flags(self) -> Message:
        parts = (part for each in self.keywords.items() for part in (" ", Option(*each)))
        return Message(*[*parts][1:])

    @property
    def accuracy(self) -> str:
        """Put the accuracy into words, in the user's terms as far as they are known."""
        words = [f"top-1 {self.top1.tosa:.1%}"] if self.top1 else []
        words += [f"{min(self.agreement.values()):.1%} agree"] if self.agreement else []
        words += [f"{min(self.snr_db.values()):.1f} dB"] if self.snr_db else []
        return ", ".join(words) or "as given"

    @property
    def merit(self) -> tuple[str, float] | None:
        """Return the one figure of its accuracy to plot, with its name."""
        if self.top1:
            return "Top-1, in per cent", 100 * self.top1.tosa
        if self.agreement and ("max_drop" in self.keywords or not self.snr_db):
            return "Agreement with ONNX, in per cent", 100 * min(self.agreement.values())
        return ("Signal to noise, in dB", min(self.snr_db.values())) if self.snr_db else None

    def to_json(self) -> dict[str, Any]:
        figures = {"snr_db": self.snr_db, "agreement": self.agreement, **top1_to_json(self.top1)}
        choice = {"flags": self.flags, "misses": list(self.misses), "chosen": self.is_chosen}
        return vars(self.cost) | figures | choice
