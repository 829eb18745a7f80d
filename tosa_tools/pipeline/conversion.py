"""Holds the state of one conversion, which each stage reads and adds to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from tosa_tools.data.samples import Progress, Samples
from tosa_tools.diagnostics import Diagnostic
from tosa_tools.frontend.pins import Pins
from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Origin, Record
from tosa_tools.model import Model
from tosa_tools.pipeline.options import Options
from tosa_tools.quantizer.accuracy import Reference
from tosa_tools.quantizer.planning.config import QuantConfig
from tosa_tools.spec.types import Shape


@dataclass(repr=False)
class Conversion:
    """The fields without an initial value are set by the stage that each comment names."""

    source: onnx.ModelProto
    folder: Path | None  # Where the model's external data lies.
    options: Options
    progress: Progress
    warnings: list[str] = field(default_factory=list)
    float_nodes: list[Origin] = field(default_factory=list)  # Of a quantised model.
    float_reasons: list[Diagnostic] = field(default_factory=list)
    pins: Pins = field(init=False)  # import_onnx
    graph: Graph = field(init=False)  # import_onnx
    onnx_shapes: Mapping[str, Shape] = field(init=False)  # import_onnx
    samples: Samples = field(init=False)  # read_calibration
    is_quantized: bool = field(init=False)  # decide_on_quantization
    config: QuantConfig = field(init=False)  # decide_on_quantization
    reference: Reference = field(init=False)  # keep_float_graph
    model: Model = field(init=False)  # finalize

    @property
    def record(self) -> Record:
        assert self.graph.record
        return self.graph.record
