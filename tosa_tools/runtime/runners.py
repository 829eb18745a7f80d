"""Defines what runs one sample of real values: a TOSA graph, or outputs that were saved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tosa_tools.data.samples import Samples
from tosa_tools.ir.graph import Graph
from tosa_tools.runtime.executors import BuiltinExecutor, Executor
from tosa_tools.runtime.ports import Port, Signature
from tosa_tools.spec.types import Array


class Runner(Protocol):
    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run one sample. Inputs and outputs use the reference's names, layouts and real values."""


@dataclass(frozen=True)
class TosaRunner:
    executor: Executor
    signature: Signature
    keeps_variables: bool = False

    @staticmethod
    def of(graph: Graph) -> "TosaRunner":
        return TosaRunner(BuiltinExecutor(graph), Signature.of(graph))

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if not self.keeps_variables:
            self.executor.reset()
        return self.signature.decode(self.executor.run(self.signature.encode(inputs)))


class SavedRunner:
    """Plays back saved outputs, one sample for each call."""

    def __init__(self, saved: Samples, ports: Sequence[Port]) -> None:
        self._saved, self._ports = iter(saved), ports

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        arrays = next(self._saved).arrays
        return {port.name: port.from_any_form(arrays[port.name], True) for port in self._ports}
