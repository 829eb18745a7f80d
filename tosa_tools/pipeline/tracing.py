"""Runs a graph, and reads or replaces the values that stand for ONNX's tensors."""

from collections.abc import Iterable, Mapping

from tosa_tools.ir.graph import Graph, Value
from tosa_tools.quantizer.calibration.running import FloatRunner
from tosa_tools.runtime.labeled import LabeledValue, labeled_values
from tosa_tools.spec.types import Array


class Tracer:
    def __init__(self, graph: Graph) -> None:
        self._runner, self._held = FloatRunner(graph), dict[Value, list[LabeledValue]]()
        values = labeled_values(graph.main)
        self.finest = {x.tensor: x for x in sorted(values, key=lambda x: -x.step)}
        for labeled in values:
            self._held.setdefault(labeled.value, []).append(labeled)

    def run(
        self, inputs: Mapping[str, Array], forced: Mapping[str, Array]
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """Return the outputs and the labelled tensors. Readers get those that are `forced`."""
        seen: dict[str, Array] = {}

        def watch(value: Value, array: Array) -> Array:
            held: Iterable[LabeledValue] = self._held.get(value, ())
            seen.update({x.tensor: x.read(array) for x in held if self.finest[x.tensor] is x})
            return next((x.store(forced[x.tensor]) for x in held if x.tensor in forced), array)

        return self._runner(inputs, watch), seen
