"""What each side of a comparison offers, and the sides that are not ONNX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tosa_tools.comparison.bindings import Edge, Link
from tosa_tools.data.samples import Samples
from tosa_tools.spec.types import Array


class Runner(Protocol):
    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """One sample, in and out by the reference's names, layouts and real values."""


class Executor(Protocol):
    """Runs a TOSA file on its stored values."""

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]: ...

    def reset(self) -> None: ...


@dataclass(frozen=True)
class TosaRunner:
    model: Executor
    edge: Edge
    keeps_variables: bool = False

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        if not self.keeps_variables:
            self.model.reset()
        feeds = {link.value.name: link.to_tosa(inputs[link.name]) for link in self.edge.inputs}
        outputs = self.model.run(feeds)
        return {link.name: link.to_onnx(outputs[link.value.name]) for link in self.edge.outputs}


class SavedRunner:
    """Plays back outputs that were saved, one sample for each call."""

    def __init__(self, saved: Samples, links: Sequence[Link]) -> None:
        self._saved, self._links = iter(saved), links

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        arrays = next(self._saved).arrays
        return {link.name: link.from_any_form(arrays[link.name], True) for link in self._links}
