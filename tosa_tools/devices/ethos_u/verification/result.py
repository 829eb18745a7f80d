"""Says what was verified of a firmware."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Repair:
    """Says what went wrong in the firmware that Vela wrote first, and what put it right."""

    node: str
    op_type: str
    fault: str
    remedy: str


@dataclass(frozen=True)
class Verified:
    runs: int  # In each, the simulated NPU gave our executor's bytes. The first is the test vector.
    narrowed: dict[str, tuple[int, int]]  # The ranges of inputs that overflow beyond them.
    repairs: list[Repair]
