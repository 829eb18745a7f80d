"""Builds and measures files at precisions that were planned for one fit's graph."""

from dataclasses import replace

from tosa_tools.data.selection import picked
from tosa_tools.ir.cloning import counterparts
from tosa_tools.pipeline.accuracy import Accuracy
from tosa_tools.pipeline.build import Built, build, build_for_trial
from tosa_tools.pipeline.evaluate import evaluate
from tosa_tools.pipeline.fit import Fit
from tosa_tools.pipeline.lowering_check import LayerLoss, excessive_losses
from tosa_tools.pipeline.prepare import Prepared
from tosa_tools.pipeline.progress import Passes
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.quantizer.planning.rules import float_states
from tosa_tools.search.losses import Loss, find_loss
from tosa_tools.search.prediction.importance import RowImportance

_CHECKED_SAMPLES, _BISECTED_SAMPLES = 8, 32


class Trials:
    def __init__(
        self,
        prepared: Prepared,
        planned: Fit,
        passes: Passes,
        importance: RowImportance | None = None,
    ) -> None:
        assert prepared.reference and prepared.data
        self.prepared, self._fit, self._passes = prepared, planned, passes
        self._reference, self._turns = prepared.reference, prepared.data.fold_of_each_sample
        self._importance, self.results = importance, prepared.reference.results

    def translated(self, precisions: Precisions, fit: Fit) -> Precisions:
        if self._importance:
            left_out = {self._turns[index] for index in fit.held_out}
            precisions = replace(precisions, row_steps=self._importance.steps(left_out))
        if fit.graph is self._fit.graph:
            return precisions
        return precisions.for_copy(counterparts(self._fit.graph, fit.graph))

    def whole(self, precisions: Precisions) -> tuple[Built, Accuracy]:
        """Build the file that would be written, and run it on the samples that it was fitted to."""
        fit = self.prepared.whole
        built = build(fit, self.translated(precisions, fit))
        return built, evaluate(self._reference, [built.graph], self._passes.start())

    def cross_validated(self, precisions: Precisions) -> Accuracy:
        """Run each sample on a file that was not fitted to it, unless there is only one."""
        fits = self.prepared.folds or [self.prepared.whole]
        graphs = [build_for_trial(fit, self.translated(precisions, fit)) for fit in fits]
        return evaluate(self._reference, graphs, self._passes.start(), self._turns)

    def losses_beyond_plan(self, precisions: Precisions) -> list[LayerLoss]:
        fit, samples = self.prepared.whole, self._reference.on_first(_CHECKED_SAMPLES).samples
        precisions = self.translated(precisions, fit)
        return excessive_losses(fit, precisions, build_for_trial(fit, precisions), samples)

    def loss(self, precisions: Precisions) -> Loss | None:
        """Measure where the planned fit's file loses the most, on samples that it has not seen."""
        fit, samples = self._fit, self._reference.samples
        # A stream cannot skip samples.
        every = range(len(samples)) if float_states(fit.graph) else sorted(fit.held_out)
        kept = {*(every or range(len(samples)))[:_BISECTED_SAMPLES]}
        reference = self._reference.on(picked(samples, kept))
        file = build_for_trial(fit, self.translated(precisions, fit))
        return find_loss(fit.graph, file, reference, self.results)
