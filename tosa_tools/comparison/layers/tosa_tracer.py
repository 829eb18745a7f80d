"""Runs a TOSA graph so that its labelled values can be observed and replaced."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from tosa_tools.comparison.layers.perturbation.perturber import Perturbation, Perturbed, Perturber
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Block, Graph, Value
from tosa_tools.ir.provenance import Label, Origin
from tosa_tools.ir.segments import Segment
from tosa_tools.reference.layers import TracedNode
from tosa_tools.reference.tracing import Force, Trace
from tosa_tools.runtime.labeled import LabeledValue, computed_values, labeled_values
from tosa_tools.spec.types import Array

Visit = Callable[[LabeledValue, Array], None]  # Receives the stored array, as it was computed.
Feed = Callable[[Mapping[str, Array]], Sequence[Array]]  # From a sample to the graph's inputs.


class TosaTracer:
    def __init__(self, graph: Graph, feed: Feed, outputs: list[LabeledValue]) -> None:
        """Prepare to trace a graph. `outputs` labels its outputs as the caller reads them."""
        self.graph, self._feed, self.outputs = graph, feed, outputs
        self.labeled_values = labeled_values(graph.main)
        self._program = Program(graph)
        # Each is the latest, with what it was made for.
        self._pruned: tuple[object, Program] = None, self._program
        self._perturber: tuple[object, Perturber] | None = None

    def label_by_name(self) -> None:
        """Label each computed value as the tensor of its own name."""
        values = (v for v in computed_values(self.graph.main) if v not in self.graph.main.inputs)
        self.labeled_values = [
            LabeledValue(value, Label(value.name)) for value in values if value.size
        ]

    def run(
        self, inputs: Mapping[str, Array], visit: Visit, forced: Mapping[str, Array] | None = None
    ) -> None:
        """Run the graph, and call `visit` on each labelled value.

        The consumers of a tensor in `forced` get that array instead of the computed one.
        """
        self._run(self._program, inputs, visit, {} if forced is None else forced, None)

    def run_perturbed(
        self,
        inputs: Mapping[str, Array],
        visit: Visit,
        forced: Mapping[str, Array],
        targets: Collection[Value],
        kind: Perturbed,
        seed: int,
    ) -> None:
        """Run as `run` does, but perturbed, and only the operators that compute the `targets`."""
        held = [labeled for labeled in self.labeled_values if labeled.tensor in forced]
        stops = frozenset(labeled.value for labeled in held)
        if self._perturber is None or self._perturber[0] != stops:
            self._perturber = stops, Perturber(self.graph.main, held)
        if self._pruned[0] != (key := (frozenset(targets), stops)):
            self._pruned = key, self._program_for(targets, stops)

        def see(labeled: LabeledValue, stored: Array) -> None:
            if labeled.value in key[0]:
                visit(labeled, stored)

        self._run(self._pruned[1], inputs, see, forced, self._perturber[1].perturbation(kind, seed))

    def _program_for(self, targets: Collection[Value], stops: Collection[Value]) -> Program:
        main = self.graph.main
        if any(operator.is_stateful for operator in main.operators):
            return self._program
        segment = Segment.behind(targets, stops)
        kept = set(segment.operators)
        given = segment.sources.difference(main.inputs, *(op.outputs for op in kept))
        inputs = [*main.inputs, *(v for v in computed_values(main) if v in given)]
        block = Block(main.name, inputs, [], [op for op in main.operators if op in kept])
        return Program(replace(self.graph, blocks=[block, *self.graph.blocks[1:]]))

    def _run(
        self,
        program: Program,
        inputs: Mapping[str, Array],
        visit: Visit,
        forced: Mapping[str, Array],
        perturbed: Perturbation | None,
    ) -> None:
        block, by_value = program.graph.main, dict[Value, list[LabeledValue]]()
        for labeled in self.labeled_values:
            by_value.setdefault(labeled.value, []).append(labeled)
        operands = _Operands(block if perturbed else Block(""))

        def given(value: Value) -> Array | None:
            labeled = next((x for x in by_value.get(value, ()) if x.tensor in forced), None)
            if labeled is None:
                return None
            tensor = labeled.part_of(forced[labeled.tensor])
            return perturbed.given(labeled, tensor) if perturbed else labeled.store(tensor)

        def watch(value: Value, array: Array) -> Array:
            if perturbed and value.producer and (arrays := operands.take(value)):
                array = perturbed.computed(value.producer, arrays, array)
            for labeled in by_value.get(value, ()):
                visit(labeled, array)
            if (replacement := given(value)) is not None:
                array = replacement
            elif perturbed and value.producer is None:
                array = perturbed.input(value, array)
            return operands.keep(value, array)

        arrays = [watch(v, x) for v, x in zip(block.inputs, self._feed(inputs), strict=False)]
        for value in block.inputs[len(arrays) :]:
            array = given(value)
            assert array is not None
            arrays.append(operands.keep(value, array))
        program.reset()
        program.execute(arrays, watch=watch)
        for labeled in self.labeled_values:
            if labeled.value.data is not None:
                visit(labeled, labeled.value.data)

    def trace(
        self,
        inputs: Mapping[str, Array],
        wanted: Collection[str] | None,
        force: Force | None = None,
    ) -> Trace:
        """Run the graph as the reference.

        Each tensor is taken from the first value that holds it.
        """
        trace = Trace()

        def keep(labeled: LabeledValue, stored: Array) -> None:
            name = labeled.tensor
            if (wanted is None or name in wanted) and name not in trace.tensors:
                is_plain = labeled.label.shuffle.is_identity
                tensor = labeled.read(stored).reshape(labeled.value.shape if is_plain else -1)
                trace.tensors[name] = tensor
                if force and (replacement := force(name, tensor)) is not None:
                    trace.forced[name] = replacement

        self.run(inputs, keep, trace.forced)
        trace.steps += self._steps(trace.tensors)
        return trace

    def _steps(self, tensors: Collection[str]) -> Iterable[TracedNode]:
        names: dict[Value, list[Hashable]] = {}
        for labeled in self.labeled_values:
            if labeled.tensor in tensors:
                names.setdefault(labeled.value, []).append(labeled.tensor)
        for value in self.graph.main.inputs:
            yield TracedNode(Origin(value.name, "Input"), (), names.get(value, ()))
        for operator in self.graph.main.operators:
            if results := [v for v in operator.outputs if v.data is None or v in names]:
                origin = operator.origin or Origin(results[0].name, operator.kind)
                reads = [names.get(value, [value])[0] for value in operator.inputs]
                yield TracedNode(origin, reads, [k for v in results for k in names.get(v, [v])])


class _Operands:
    """Keeps each array of a run until its last reader has run, which may be run again."""

    def __init__(self, block: Block) -> None:
        self._last_readers = {value: op for op in block.operators for value in op.inputs}
        self._arrays: dict[Value, Array] = {}

    def keep(self, value: Value, array: Array) -> Array:
        if value in self._last_readers:
            self._arrays[value] = array
        return array

    def take(self, result: Value) -> list[Array]:
        """Return the operands that gave a result, or nothing if one of them is a variable."""
        operator = result.producer
        assert operator is not None
        found = [self._arrays.get(v) if v.data is None else v.data for v in operator.inputs]
        for value in operator.inputs:
            if self._last_readers.get(value) is operator:
                self._arrays.pop(value, None)
        arrays = [array for array in found if array is not None]
        return arrays if len(arrays) == len(found) and len(operator.outputs) == 1 else []
