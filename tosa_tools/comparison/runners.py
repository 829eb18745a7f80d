"""What each side of a comparison offers, and the TOSA side."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from tosa_tools.comparison.edge import Edge
from tosa_tools.model import Model
from tosa_tools.spec.types import Array


class Runner(Protocol):
    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """One sample, in and out by the reference's names, layouts and real values."""


@dataclass(frozen=True)
class TosaRunner:
    model: Model
    edge: Edge

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self.model.reset()
        feeds = {link.value.name: link.to_tosa(inputs[link.name]) for link in self.edge.inputs}
        outputs = self.model.run(feeds)
        return {link.name: link.to_onnx(outputs[link.value.name]) for link in self.edge.outputs}
