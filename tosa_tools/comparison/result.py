"""Holds the result of a comparison."""

from dataclasses import dataclass, field
from typing import Any

from tosa_tools.comparison.layers.metrics import Layer
from tosa_tools.comparison.layers.report import LayerReport
from tosa_tools.comparison.metrics import OutputMetrics, Score
from tosa_tools.spec.types import Array


@dataclass(frozen=True)
class StepResult:
    """Holds each output's score at one step of a stateful run."""

    sample: str
    outputs: dict[str, Score]

    def to_json(self) -> dict[str, Any]:
        outputs = {name: score.to_json() for name, score in self.outputs.items()}
        return {"sample": self.sample, "outputs": outputs}


@dataclass(frozen=True)
class Result:
    outputs: list[OutputMetrics]
    samples: int
    seed: int | None  # None if the inputs were given.
    warnings: list[str]
    states: dict[str, str] = field(default_factory=dict)
    drift: list[StepResult] = field(default_factory=list)  # Empty without states.
    # The reference and the candidate, at each output's worst sample.
    output_arrays: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    is_unlike_calibration: bool = False  # A calibrated file was run on seeded random inputs.
    by_layer: LayerReport | None = None

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs) and self.first_divergence is None

    @property
    def layers(self) -> list[Layer]:
        return self.by_layer.layers if self.by_layer else []

    @property
    def first_divergence(self) -> Layer | None:
        return self.by_layer.first_divergence if self.by_layer else None

    @property
    def layer_arrays(self) -> dict[str, tuple[Array, Array]]:
        return self.by_layer.arrays if self.by_layer else {}

    @property
    def verdict(self) -> str:
        failed, total = sum(not output.ok for output in self.outputs), len(self.outputs)
        if failed:
            return f"Mismatch in {failed} of {total} output{'s' * (total > 1)}"
        return "Outputs match" + (", but a layer diverges" if self.first_divergence else "")

    @property
    def data(self) -> str:
        """Describe the inputs that the verdict rests on, such as '5 samples of seed 0'."""
        count = f"{self.samples} {'step' if self.states else 'sample'}{'s' * (self.samples > 1)}"
        if self.seed is None:
            return count
        caveat = ", which is no real data" if self.is_unlike_calibration else ""
        return f"{f'{count} of ' if self.samples > 1 else ''}seed {self.seed}{caveat}"

    @property
    def worst_sample(self) -> str | None:
        worst = max(self.outputs, key=lambda x: (not x.ok, x.severity), default=None)
        return worst.worst_sample if worst else None

    @property
    def first_failing_step(self) -> int | None:
        failed = [output.name for output in self.outputs if not output.ok]
        steps = enumerate(self.drift)
        return next((i for i, step in steps if not all(step.outputs[n].ok for n in failed)), None)

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "samples": self.samples,
            "seed": self.seed,
            "worst_sample": self.worst_sample,
            "outputs": [output.to_json() for output in self.outputs],
            "states": self.states,
            "drift": [step.to_json() for step in self.drift],
            "first_failing_step": self.first_failing_step,
            **(self.by_layer.to_json() if self.by_layer else {}),
            "warnings": self.warnings,
        }
