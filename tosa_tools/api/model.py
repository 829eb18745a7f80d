"""Defines `Model`, and loads one."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from tosa_tools.ir.graph import Graph
from tosa_tools.ir.provenance import Origin, Rewrite
from tosa_tools.metrics.top1 import Top1
from tosa_tools.options import ValidateOptions
from tosa_tools.runtime.executors import BuiltinExecutor
from tosa_tools.runtime.ports import Port, Signature
from tosa_tools.search.log import Alternative, Cost, LoggedTrial
from tosa_tools.search.precision_report import Fp32Node, NodePrecision, Widening
from tosa_tools.spec.profiles import LEVEL_NONE
from tosa_tools.spec.types import Array
from tosa_tools.support.errors import InvalidModelError, UsageError
from tosa_tools.support.files import PathLike, read_file, replacing
from tosa_tools.support.overwriting import check_destination, suffix_of_model
from tosa_tools.validator.checks import validate_graph
from tosa_tools.validator.names import features_of, level_named
from tosa_tools.validator.report import Report

if TYPE_CHECKING:
    from tosa_tools.comparison.result import Result


@dataclass(eq=False, repr=False)
class Model:
    """Holds a finalised graph, which must not be changed once it is validated, saved or run."""

    graph: Graph
    warnings: list[str] = field(default_factory=list)
    float_nodes: list[Origin] = field(default_factory=list)  # Left float in a quantised model.
    precision: dict[str, NodePrecision] = field(default_factory=dict)  # By ONNX node.
    widened: list[Widening] = field(default_factory=list)  # By the search, the most needed first.
    fp32_nodes: list[Fp32Node] = field(default_factory=list)  # What FP16 left alone.
    preprocessing: list[str] = field(default_factory=list)  # How the calibration data was read.
    rewrites: list[Rewrite] = field(default_factory=list)  # The exact ones, for an Ethos-U.
    cost: Cost | None = None  # Vela's figures, if `convert` was given an accelerator.
    trials: list[LoggedTrial] = field(default_factory=list)  # All files that Vela measured.
    alternatives: list[Alternative] = field(default_factory=list)  # Those that no other beats.
    top1: Top1 | None = None  # On held-out samples, if the calibration data had labels.
    verification: "Result | None" = None  # Set by `convert`, if it is asked to verify.
    is_known_valid: bool = False

    def __repr__(self) -> str:
        return f"Model({self.graph.main.inputs} -> {self.graph.main.outputs})"

    @property
    def inputs(self) -> list[Port]:
        return Signature.of(self.graph).inputs

    @property
    def outputs(self) -> list[Port]:
        return Signature.of(self.graph).outputs

    @property
    def states(self) -> dict[str, str]:
        """Map each input that is a state to the output that feeds it."""
        return Signature.of(self.graph).states

    @property
    def snr_db(self) -> dict[str, float]:
        """Return the SNR of each output that is no choice. It is empty unless calibrated."""
        return dict(self.graph.record.snr_db) if self.graph.record else {}

    @property
    def agreement(self) -> dict[str, float]:
        """Return, for each output that gives a choice, the share that agreed with ONNX's."""
        return dict(self.graph.record.agreement) if self.graph.record else {}

    def validate(self, **keywords: Any) -> Report:
        options, device = ValidateOptions(**keywords), None
        if options.target is not None:
            from tosa_tools.devices.registry import target_named

            device = target_named(options.target)
        features = features_of(device, options.profiles, options.extensions)
        level = level_named(options.level)
        report = validate_graph(self.graph, device=device, features=features, level=level)
        self.is_known_valid |= report.ok
        return report

    def require_valid(self) -> None:
        """Raise InvalidModelError unless some device could run the graph."""
        if not self.is_known_valid and not (report := self.validate(level=LEVEL_NONE.name)).ok:
            raise InvalidModelError("the model is not valid TOSA 1.0:", report.errors)

    def serialized(self) -> memoryview:
        """Return the file's content as a view, without copying it."""
        from tosa_tools.serial.writer import write_graph  # Validating needs no flatbuffers.

        self.require_valid()
        return write_graph(self.graph)

    def to_bytes(self) -> bytes:
        return bytes(self.serialized())

    def to_mlir(self) -> str:
        """Return the model as text in MLIR's TOSA dialect."""
        return "".join(self._mlir_lines())

    def _mlir_lines(self) -> Iterator[str]:
        from tosa_tools.serial.mlir import mlir_lines

        self.require_valid()
        return (f"{line}\n" for line in mlir_lines(self.graph))

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the model to a file: as MLIR text if its name ends in .mlir, else as a flatbuffer.

        On any failure, an existing file is left unchanged. Only `force` replaces another kind.
        """
        check_destination(path, suffix := suffix_of_model(path), force)
        chunks = map(str.encode, self._mlir_lines()) if suffix == ".mlir" else [self.serialized()]
        with replacing(path) as file:
            file.writelines(chunks)

    def run(self, inputs: Mapping[str, ArrayLike], **limits: Any) -> dict[str, Array]:
        """Run the model and return its outputs by name.

        The accepted limits are `loop_limit` and `memory_limit`.
        """
        return self._executor.run(inputs, **limits)

    def reset(self) -> None:
        """Put the variables back to their initial values."""
        self._executor.reset()

    @cached_property
    def _executor(self) -> BuiltinExecutor:
        self.require_valid()
        return BuiltinExecutor(self.graph)


def load(path: PathLike) -> Model:
    """Load a TOSA file. An invalid graph loads too, and `validate` lists its errors."""
    from tosa_tools.serial.reader import read_graph

    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"a model's path is needed, not a {type(path).__name__}")
    return Model(read_graph(read_file(path), os.fspath(path)))


def as_model(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load(model)
