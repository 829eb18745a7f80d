"""Defines `Model`, and the functions that load and validate one."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from tosa_tools.data.stored import coerce_inputs
from tosa_tools.errors import InvalidModelError, UsageError
from tosa_tools.files import PathLike, read_file, replacing
from tosa_tools.ir.graph import Graph, Value
from tosa_tools.ir.precision_report import Fp32Node, NodePrecision, Widening
from tosa_tools.ir.provenance import Origin, Port, Record
from tosa_tools.messages import Message, Option
from tosa_tools.overwriting import check_destination, suffix_of_model
from tosa_tools.serial.reader import read_graph
from tosa_tools.spec.profiles import LEVEL_NONE
from tosa_tools.spec.types import Array, Shape
from tosa_tools.targets.registry import target_named
from tosa_tools.validator.checks import validate_graph
from tosa_tools.validator.device import Names, features_of, level_named
from tosa_tools.validator.report import Report

if TYPE_CHECKING:
    from tosa_tools.comparison.result import Result
    from tosa_tools.executor.program import Program


@dataclass(frozen=True)
class TensorInfo:
    """Describes an input or output. If it is quantised, real = (stored - zero_point) * scale."""

    name: str
    dtype: str
    shape: Shape
    scale: float | None = None
    zero_point: int | None = None
    range: tuple[int, int] | None = None  # The file is right only for inputs within it.

    def to_json(self) -> dict[str, Any]:
        fields = {name: x for name, x in vars(self).items() if name != "range" or x}
        return fields | {"shape": list(self.shape)}


class Model:
    """Holds a finalised graph, which must not be changed once it is validated, saved or run."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.warnings: list[str] = []
        self.float_nodes: list[Origin] = []  # What conversion left float in a quantised model.
        self.precision: dict[str, NodePrecision] = {}  # By ONNX node, after calibration.
        self.widened: list[Widening] = []  # By the search, the most needed first.
        self.fp32_nodes: list[Fp32Node] = []  # What narrowing to FP16 left alone.
        self.preprocessing: list[str] = []  # How the calibration data was read.
        self.verification: Result | None = None  # Set by `convert`, if it is asked to verify.
        self._known_valid = False
        self._program: Program | None = None

    def __repr__(self) -> str:
        return f"Model({self.graph.main.inputs} -> {self.graph.main.outputs})"

    @property
    def _record(self) -> Record:
        return self.graph.record or Record()

    @property
    def inputs(self) -> list[TensorInfo]:
        return [_describe(value, self._record.inputs) for value in self.graph.main.inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [_describe(value, self._record.outputs) for value in self.graph.main.outputs]

    @property
    def snr_db(self) -> dict[str, float]:
        """Return the SNR of each output that is no choice. It is empty unless calibrated."""
        return dict(self._record.snr_db)

    @property
    def agreement(self) -> dict[str, float]:
        """Return, for each output that is a choice, the share that agreed with the float model."""
        return dict(self._record.agreement)

    def validate(
        self,
        *,
        target: str | None = None,
        profiles: Names | None = None,
        extensions: Names | None = None,
        level: str = "8k",
    ) -> Report:
        device = None if target is None else target_named(target)
        features = features_of(device, profiles, extensions)
        report = validate_graph(
            self.graph, target=device, features=features, level=level_named(level)
        )
        self._known_valid |= report.ok
        return report

    def require_valid(self) -> None:
        """Raise InvalidModelError unless some device could run the graph."""
        if not self._known_valid and not (report := self.validate(level=LEVEL_NONE.name)).ok:
            raise InvalidModelError("the model is not valid TOSA 1.0:", report.errors)

    def require_valid_for(self, target: str) -> None:
        """Raise InvalidModelError unless this kind of device can run the graph."""
        self.require_valid()
        if not (report := self.validate(target=target)).ok:
            remedy = Option("target", target, "convert")
            headline = Message(f"the model does not suit target '{target}'; make it with ", remedy)
            raise InvalidModelError(headline, report.errors)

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
        if self._program is None:
            from tosa_tools.executor.program import Program

            self.require_valid()
            self._program = Program(self.graph)
        return self._program.run(coerce_inputs(self.graph, inputs), **limits)

    def reset(self) -> None:
        """Put the variables back to their initial values."""
        if self._program is not None:
            self._program.reset()


def _describe(value: Value, ports: dict[str, Port]) -> TensorInfo:
    port = ports.get(value.name)
    params, safe = (port.params, port.range) if port else (None, None)
    scale, zero_point = (params.scale, params.zero_point) if params else (None, None)
    return TensorInfo(value.name, value.dtype.value, value.shape, scale, zero_point, safe)


def load(path: PathLike) -> Model:
    """Load a TOSA file. An invalid graph loads too, and `validate` lists its errors."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"a model's path is needed, not a {type(path).__name__}")
    return Model(read_graph(read_file(path), os.fspath(path)))


def as_model(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def validate(
    model: Model | PathLike,
    *,
    target: str | None = None,
    profiles: Names | None = None,
    extensions: Names | None = None,
    level: str = "8k",
) -> Report:
    """Check a model against TOSA 1.0, and return a report with every error.

    By default all profiles and extensions of TOSA 1.0 are allowed.
    """
    loaded = as_model(model)
    return loaded.validate(target=target, profiles=profiles, extensions=extensions, level=level)
