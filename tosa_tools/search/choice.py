"""Holds the file that was chosen, and what the user is told about the choice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tosa_tools.metrics.goal import Goal
from tosa_tools.metrics.top1 import Answers
from tosa_tools.options import ConvertOptions
from tosa_tools.pipeline.build import Built
from tosa_tools.search.log import Alternative, Cost, LoggedTrial
from tosa_tools.search.precision_report import Fp32Node, NodePrecision, Widening
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.messages import Message, Option

if TYPE_CHECKING:
    from tosa_tools.pipeline.accuracy import Accuracy
    from tosa_tools.pipeline.evaluate import Reference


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
    alternatives: list[Alternative] = field(default_factory=list)
    meets_goal: bool = True
    others: Sequence["Choice"] = ()  # Files at other precisions, which may become alternatives.


def judged_outputs(reference: "Reference", options: ConvertOptions) -> list[str]:
    """Name the outputs that must reach the decibels. A goal for the top-1 takes their place."""
    if not (options.max_drop and reference.labels) or options.min_snr:
        return reference.results
    return [name for name in reference.results if name != reference.labels.classifier.output]


def shortfalls(accuracy: "Accuracy", outputs: list[str], goal: Goal, hint: str) -> list[Diagnostic]:
    from tosa_tools.pipeline.accuracy import ChoiceErrors

    found, answers = [], accuracy.answers
    if answers and goal.max_drop and accuracy.margin(goal, ()) < 0:
        found.append(_too_large_a_drop(answers, goal.max_drop, hint))
    goal = Goal(goal.min_snr)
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


def _too_large_a_drop(answers: Answers, max_drop: float, hint: str) -> Diagnostic:
    message = f"on held-out samples, output '{answers.output}' loses {answers.drop:.1f} points"
    if needed := answers.samples_to_vouch(max_drop):
        message += f", but so few vouch only for {answers.most_drop:.1f}"
        more = f"give about {needed:,} samples to ", Option("calibration")
        hint = Message(*more, ", or raise ", Option("max_drop"))
    return Diagnostic("inaccurate", f"{message}, and {max_drop:g} may be lost", hint=hint)
