"""Holds what Vela measured for each file that a search tried. It imports little, for `Model`."""

from dataclasses import dataclass
from typing import Any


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
