"""Translates between a file's stored values and real ones in ONNX's types and layout."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from tosa_tools.comparison.clipping import Clipping
from tosa_tools.comparison.tosa_bindings import bindings_between
from tosa_tools.data.reader import Sources, read_samples
from tosa_tools.data.samples import Samples
from tosa_tools.errors import wrong_option
from tosa_tools.model import Model
from tosa_tools.spec.types import Array


class RealValues:
    def __init__(self, model: Model) -> None:
        model.require_valid()
        if model.graph.record is None:
            reason = "the file has no conversion record, so its scales and layout are unknown"
            raise wrong_option("real", reason)
        self._bindings, _ = bindings_between(model.graph, model.graph)
        self.expected, self._recorded = (
            self._bindings.expected(()),
            model.graph.record.preprocessing,
        )
        self.clipping = Clipping([(self._bindings, model.graph)])

    def read(self, inputs: Sources) -> Samples:
        return read_samples(self.expected, inputs, recorded=self._recorded)

    def read_one(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Check the arrays that a caller gives for one run, and return them in ONNX's types."""
        samples = self.read(inputs)
        for warning in samples.warnings:  # One run has no result to carry a warning.
            raise wrong_option("inputs", warning.removeprefix("skipped "))
        if len(samples) > 1:
            raise wrong_option("inputs", f"one run takes one sample, not {len(samples)}")
        return next(iter(samples)).arrays

    def to_stored(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self.clipping.add(inputs)
        return {each.value.name: each.to_tosa(inputs[each.name]) for each in self._bindings.inputs}

    def from_stored(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        return {
            each.name: each.to_onnx(outputs[each.value.name]).astype(each.dtype, order="C")
            for each in self._bindings.outputs
        }
