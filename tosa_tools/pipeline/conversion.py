"""Holds the state of one conversion, which each stage reads and adds to."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx

from tosa_tools.data.samples import Progress, Samples
from tosa_tools.diagnostics import Diagnostic
from tosa_tools.frontend.pins import Pins
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.precision_report import Fp32Node, NodePrecision, Widening
from tosa_tools.ir.provenance import Origin, Record
from tosa_tools.model import Model
from tosa_tools.pipeline.options import Options
from tosa_tools.quantizer.calibration.folds import Folds
from tosa_tools.quantizer.driver import Caches
from tosa_tools.quantizer.evaluation import Evaluator
from tosa_tools.quantizer.planning.config import QuantConfig
from tosa_tools.quantizer.planning.precision import Precisions
from tosa_tools.quantizer.search.search import MOST_TRIALS
from tosa_tools.spec.types import Shape

# Over the samples. One pass calibrates, one measures sensitivity, and a trial takes one or two.
_MOST_PASSES = {"int8": 4, "int16": 3, "auto": 3 + 2 * MOST_TRIALS}


@dataclass(repr=False)
class Fit:
    """Holds a float graph and its statistics, which were fitted to all but some samples."""

    graph: Graph
    config: QuantConfig
    caches: Caches
    held_out: frozenset[int] = frozenset()


@dataclass(repr=False)
class Conversion:
    """The fields without an initial value are set by the stage that each comment names."""

    source: onnx.ModelProto
    folder: Path | None  # Where the model's external data lies.
    options: Options
    progress: Progress
    warnings: list[str] = field(default_factory=list)
    preprocessing: list[str] = field(default_factory=list)  # Of the calibration data.
    float_nodes: list[Origin] = field(default_factory=list)  # Of a quantised model.
    float_reasons: list[Diagnostic] = field(default_factory=list)
    caches: Caches = field(default_factory=Caches)
    precision: dict[str, NodePrecision] = field(default_factory=dict)
    widened: list[Widening] = field(default_factory=list)
    fp32_nodes: list[Fp32Node] = field(default_factory=list)
    fold_fits: list[Fit] = field(default_factory=list)  # Empty if there is only one sample.
    passes_done: int = 0  # Over the samples.
    extra_passes: int = 0  # Those that only some models need.
    pins: Pins = field(init=False)  # import_onnx
    graph: Graph = field(init=False)  # import_onnx
    onnx_shapes: Mapping[str, Shape] = field(init=False)  # import_onnx
    samples: Samples = field(init=False)  # calibration_data.read
    folds: Folds = field(init=False)  # calibration_data.read
    is_quantized: bool = field(init=False)  # decide_on_quantization
    config: QuantConfig = field(init=False)  # decide_on_quantization
    evaluator: Evaluator = field(init=False)  # keep_float_graph
    model: Model = field(init=False)  # finalize

    @property
    def record(self) -> Record:
        assert self.graph.record
        return self.graph.record

    @property
    def judged_outputs(self) -> list[str]:
        """Return the outputs that are no states, or all if there is nothing else."""
        names, states = self.graph.output_names, self.record.states.values()
        return [name for name in names if name not in states] or names

    @property
    def whole_fit(self) -> Fit:
        """Return what is fitted to all the samples. The file is made from it."""
        return Fit(self.graph, self.config, self.caches)

    def for_trial(self, fit: Fit, precisions: Precisions) -> "Conversion":
        """Return a copy to be lowered. The lowering clones the graph, so that stays as it is."""
        trial = copy(self)
        trial.graph, trial.caches, trial.warnings = fit.graph, fit.caches, []
        trial.config = replace(fit.config, precisions=precisions)
        return trial

    @property
    def _most_passes(self) -> int:
        return _MOST_PASSES[self.options.quantize or "int16"] + self.extra_passes

    def _report(self, done: int) -> None:
        self.progress(done, max(self._most_passes, self.passes_done) * len(self.samples))

    def next_pass(self, is_extra: bool = False) -> Progress:
        """Return the progress of one more pass over the samples, as part of the whole."""
        earlier = self.passes_done * len(self.samples)
        self.passes_done += 1
        self.extra_passes += is_extra
        return lambda done, _: self._report(earlier + done)

    def end_passes(self) -> None:
        """Complete the progress, if fewer passes were needed than might have been."""
        if self.passes_done < self._most_passes:
            self._report(self._most_passes * len(self.samples))
