"""Holds the file that was chosen, and what the user is told about the choice."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tosa_tools.metrics.goal import Goal
from tosa_tools.pipeline.build import Built
from tosa_tools.search.log import Cost, LoggedTrial
from tosa_tools.search.precision_report import Fp32Node, NodePrecision, Widening
from tosa_tools.support.diagnostics import Diagnostic

if TYPE_CHECKING:
    from tosa_tools.pipeline.accuracy import Accuracy


@dataclass(frozen=True, repr=False)
class Choice:
    built: Built
    accuracy: "Accuracy | None" = None
    precision: dict[str, NodePrecision] = field(default_factory=dict)
    widened: list[Widening] = field(default_factory=list)
    fp32_nodes: list[Fp32Node] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    cost: Cost | None = None  # If there is an accelerator.
    trials: list[LoggedTrial] = field(default_factory=list)


def shortfalls(accuracy: "Accuracy", outputs: list[str], goal: Goal, hint: str) -> list[Diagnostic]:
    from tosa_tools.pipeline.accuracy import ChoiceErrors

    found = []
    for name in (name for name in outputs if accuracy.margin(goal, [name]) < 0):
        if isinstance(errors := accuracy.worst(name), ChoiceErrors):
            got = f"agrees with the float model in only {errors.agreement():.1%}"
            asked = f"{goal.least_agreement(errors.majority):.1%}"
        else:
            got = f"is only {errors.snr_db():.1f} dB above its quantisation noise"
            asked = f"{goal.min_snr:g} dB"
            if accuracy.as_seen().margin(goal, [name]) >= 0:
                got = f"never flipped, but so few samples vouch for only {errors.snr_db():.1f} dB"
        message = f"on held-out samples, output '{name}' {got}, and {asked} is asked for"
        found.append(Diagnostic("inaccurate", message, hint=hint))
    return found
