"""Holds the result of a comparison."""

from dataclasses import dataclass, field
from typing import Any

from tosa_tools.comparison.classification import Classification, classification_to_json
from tosa_tools.comparison.layers.metrics import Layer
from tosa_tools.comparison.layers.report import LayerReport
from tosa_tools.comparison.metrics import OutputMetrics, Score
from tosa_tools.comparison.verdict import SENTENCES, Verdict
from tosa_tools.metrics.top1 import Top1
from tosa_tools.spec.types import Array
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.messages import Message, Option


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
    is_quantized: bool = False
    is_unverified: bool = False  # No seeded input let a signal through to the outputs.
    device: str | None = None  # The device that ran the TOSA file, unless that was the CPU.
    preprocessing: list[str] = field(default_factory=list)  # How the data was read.
    clipped_samples: set[str] = field(default_factory=set)  # Clipping is much of their error.
    classified: Classification | None = None  # If the model is a classifier.

    @property
    def ok(self) -> bool:
        return self.verdict is Verdict.MATCH

    @property
    def is_conversion_right(self) -> bool | None:
        """Return whether rounding explains every layer's error, or None if that is not known."""
        if self.by_layer is None or self.is_unverified:
            return None
        return False if self.first_divergence else None if self.by_layer.unjudged else True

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
    def verdict(self) -> Verdict:
        failed = [output for output in self.outputs if not output.ok]
        if not failed:
            if self.first_divergence:
                return (
                    Verdict.QUANTIZED_LAYER_DIVERGES
                    if self.is_quantized
                    else Verdict.LAYER_DIVERGES
                )
            if self.classified and self.classified.is_too_poor:
                return Verdict.DROP
            if self.classified and self.classified.max_drop and self.classified.doubts:
                return Verdict.DROP_UNVERIFIED
            return Verdict.UNVERIFIED if self.is_unverified else Verdict.MATCH
        if self.first_divergence:
            return Verdict.MISMATCH
        if all(output.is_clipped for output in failed):
            return Verdict.CLIPPED
        if (self.by_layer or not self.is_quantized) and all(x.is_inaccurate for x in failed):
            return Verdict.INACCURATE_ON_NOISE if self.is_unlike_calibration else Verdict.INACCURATE
        is_unstable = all(output.reference_deviation is not None for output in failed)
        return Verdict.ILL_CONDITIONED if is_unstable else Verdict.MISMATCH

    @property
    def headline(self) -> str:
        failed, count = [output for output in self.outputs if not output.ok], len(self.outputs)
        return SENTENCES[self.verdict].headline.format(
            outputs=f"{len(failed)} of {count} {'outputs' if count > 1 else 'output'}",
            floors=" or ".join(dict.fromkeys(output.floor for output in failed)),
            drop=self._drop,
        )

    @property
    def _drop(self) -> str:
        if not (self.classified and self.classified.max_drop):
            return ""
        lost, allowed = self.classified.answers.drop, self.classified.max_drop
        return f"{lost:.2f} points of top-1 are lost, and {allowed:g} may be"

    @property
    def agreement(self) -> dict[str, float]:
        found = {x.name: x.agreement for x in self.outputs if x.agreement is not None}
        answers = self.classified.answers if self.classified else None
        return found | ({answers.output: answers.agreement} if answers else {})

    @property
    def top1(self) -> Top1 | None:
        return self.classified.answers.top1 if self.classified else None

    @property
    def refusal(self) -> str:
        return SENTENCES[self.verdict].refusal

    @property
    def failures(self) -> list[Diagnostic]:
        """List what failed, as the errors of a conversion that was verified."""
        found = []
        if first := self.first_divergence:
            message = f"{first.group.lead} differs from ONNX's by more than its rounding explains"
            found.append(Diagnostic("mismatch", message, tensor=first.tensor))
        for output in (output for output in self.outputs if not output.ok):
            noisy = f"reaches only {output.figure}, and must reach {output.floor}"
            fault = noisy if output.is_inaccurate else "differs from ONNX's"
            cause = ", because inputs are clipped" if output.is_clipped else ""
            message = f"output '{output.name}' {fault}{cause}"
            found.append(Diagnostic("mismatch", message, tensor=output.name))
        if self.verdict is Verdict.DROP:
            found.append(Diagnostic("mismatch", self._drop))
        if self.verdict is Verdict.DROP_UNVERIFIED and self.classified:
            found += (Diagnostic("unverified", doubt) for doubt in self.classified.doubts)
        if self.is_unverified:
            message = Message("nothing was verified; give data with ", Option("inputs"))
            found.append(Diagnostic("unverified", message))
        return found

    @property
    def conversion(self) -> str:
        """Say whether the conversion of a quantised model is right."""
        if (report := self.by_layer) is None:
            if len(self.clipped_samples) == self.samples:
                return "not judged, since inputs are clipped in every sample"
            return "not judged, since the layers were not compared"
        if first := report.first_divergence:
            return f"wrong; {first.group.lead} is off by more than its rounding explains"
        if self.is_unverified:
            return "not judged, since no signal reached the outputs"
        if unjudged := report.unjudged:
            return f"not judged; {unjudged[0].group.lead} saturates inside, or cannot run alone"
        some = f", on {report.samples} of the samples" if report.samples < self.samples else ""
        return f"right; rounding explains the error of every layer{some}"

    @property
    def accuracy(self) -> str:
        """Say how accurate the worst output of a quantised model is."""
        judged = [x for x in self.outputs if not (x.problem or x.is_state)]
        if (
            worst := min(judged, key=lambda x: (x.ok, x.roles.is_choice, x.snr_db), default=None)
        ) is None:
            return "not measured"
        figure = f"{worst.figure} with inputs clipped" if worst.is_clipped else worst.figure
        place = f" at the worst output, '{worst.name}'" if len(self.outputs) > 1 else ""
        caveat = ", on random inputs; real data may differ" if self.is_unlike_calibration else ""
        return f"{figure}{place}{caveat}"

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
            "conversion_ok": self.is_conversion_right,
            "unverified": self.is_unverified,
            "samples": self.samples,
            "seed": self.seed,
            "device": self.device,
            "worst_sample": self.worst_sample,
            "outputs": [output.to_json() for output in self.outputs],
            "agreement": self.agreement,
            **classification_to_json(self.classified),
            "states": self.states,
            "drift": [step.to_json() for step in self.drift],
            "first_failing_step": self.first_failing_step,
            **(self.by_layer.to_json() if self.by_layer else {}),
            "preprocessing": self.preprocessing,
            "warnings": self.warnings,
        }
