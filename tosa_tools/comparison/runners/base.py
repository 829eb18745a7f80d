"""Defines the interface of a reference or candidate, and the runners for TOSA and saved outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from numpy.typing import ArrayLike

from tosa_tools.comparison.bindings import Binding, Bindings
from tosa_tools.data.samples import Samples
from tosa_tools.spec.types import Array


class Runner(Protocol):
    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run one sample. Inputs and outputs use the reference's names, layouts and real values."""


class Executor(Protocol):
    """Runs a TOSA file on its stored values."""

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]: ...

    def reset(self) -> None: ...


@dataclass(frozen=True)
class TosaRunner:
    model: Executor
    bindings: Bindings
    keeps_variables: bool = False

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if not self.keeps_variables:
            self.model.reset()
        feeds = {
            binding.value.name: binding.to_tosa(inputs[binding.name])
            for binding in self.bindings.inputs
        }
        outputs = self.model.run(feeds)
        return {
            binding.name: binding.to_onnx(outputs[binding.value.name])
            for binding in self.bindings.outputs
        }


class SavedRunner:
    """Plays back saved outputs, one sample for each call."""

    def __init__(self, saved: Samples, bindings: Sequence[Binding]) -> None:
        self._saved, self._bindings = iter(saved), bindings

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        arrays = next(self._saved).arrays
        return {
            binding.name: binding.from_any_form(arrays[binding.name], True)
            for binding in self._bindings
        }
