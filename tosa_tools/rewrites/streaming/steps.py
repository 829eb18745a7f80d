"""Rewrites a graph for a window into the graph for one step."""

from dataclasses import replace
from itertools import count
from math import prod

from tosa_tools.devices.ethos_u.legalize.movement import cut
from tosa_tools.ir.builder import shape_constant
from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.groups import DisjointSets
from tosa_tools.ir.provenance import Encoding
from tosa_tools.ir.quant_params import QuantParams
from tosa_tools.rewrites.exact.windows import WINDOWED, windows_of, with_windows
from tosa_tools.rewrites.streaming.timelines import Plan, frame_size, window_along
from tosa_tools.runtime.ports import Signature
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.shapes import with_size


def make_step(graph: Graph) -> None:
    remove_dead_code(graph.main)
    with Editor(graph.main) as editor:
        _Step(graph, editor).emit()
    remove_dead_code(graph.main)


class _Step:
    def __init__(self, graph: Graph, editor: Editor) -> None:
        self._graph, self._editor, self._plan = graph, editor, Plan(graph)
        self._scales = _scales(graph)
        self._held: dict[Value, Value] = {}  # What stands for each value's held frames.

    def emit(self) -> None:
        editor, plan, block = self._editor, self._plan, self._graph.main
        editor.insert_at_start()
        for index, x in enumerate(block.inputs[:]):
            if timeline := plan.timelines.get(x):
                shape = with_size(x.shape, timeline.axis, timeline.hop)
                block.inputs[index] = Value(x.dtype, shape, x.name)
                self._keep(x, block.inputs[index])
        for operator in block.operators:
            editor.insert_before(operator)
            editor.inherit(operator)
            if operator not in plan.followed:
                editor.set_inputs(operator, [self._held.get(x, x) for x in operator.inputs])
                continue
            new, old = self._on_new_frames(operator), operator.output
            if old in plan.timelines:
                self._keep(old, new)
            else:
                new.labels += old.labels
                self._held[old] = new
            old.labels = ()
        for index, x in enumerate(block.outputs):
            editor.set_output(index, self._held.get(x, x))

    def _keep(self, old: Value, new: Value) -> None:
        """Join the new frames to the older ones that are still read, which become a state."""
        timeline, held = self._plan.timelines[old], self._plan.held[old]
        axis, length = timeline.axis, len(held) - timeline.hop
        # A comparison moves a label back by its length, to the frames of the steps before.
        if timeline.padder is None and length >= 0 and timeline.hop < old.shape[axis]:
            new.labels += old.labels_of_part(axis, held[length:])
        if length > 0:
            state = Value(old.dtype, with_size(old.shape, axis, length))
            new = self._editor.emit("CONCAT", state, new, axis=axis)
            self._add_state(
                state, cut(self._editor, new, axis, timeline.hop, length), self._scales.get(old)
            )
        self._held[old] = new

    def _add_state(self, state: Value, following: Value, params: QuantParams | None) -> None:
        graph, record = self._graph, self._graph.record
        assert record
        taken = {name for name, _ in graph.named_ports()}
        names = ((f"frames_{number}", f"frames_{number}_next") for number in count())
        state.name, output = next(pair for pair in names if taken.isdisjoint(pair))
        graph.main.inputs.append(state)
        graph.main.outputs.append(following)
        graph.output_names = [*graph.output_names, output]
        encoding = Encoding("float32", params) if params else Encoding(state.dtype.numpy.name)
        record.inputs[state.name] = record.outputs[output] = encoding
        record.states[state.name] = output
        record.stream_states.append(state.name)

    def _on_new_frames(self, operator: Operator) -> Value:
        editor, plan, y = self._editor, self._plan, operator.output
        results, operands = plan.computed(y), [*operator.inputs]
        for at, x in enumerate(operator.inputs):
            if x in plan.timelines:
                axis, reads = plan.timelines[x].axis, plan.reads(operator, x)
                operands[at] = cut(
                    editor, self._held[x], axis, reads.start - plan.held[x].start, len(reads)
                )
        shape, x = with_size(y.shape, plan.followed[operator].axis, len(results)), operands[0]
        if operator.kind == "RESHAPE":
            first = results.start * frame_size(y, plan.followed[operator].axis)
            skipped, outer = first - reads.start * frame_size(x, axis), prod(x.shape[:axis])
            if x.size > prod(shape):
                x = cut(
                    editor,
                    editor.reshape(x, (outer, x.size // outer)),
                    1,
                    skipped,
                    prod(shape) // outer,
                )
            return editor.reshape(x, shape)
        if operator.kind in WINDOWED and axis:
            windows = [*windows_of(operator)]
            windows[axis - 1] = (
                window_along(operator, axis).for_results(results).shifted(-reads.start)
            )
            return with_windows(editor, operator, x, windows)
        if operator.kind == "SLICE":
            start = with_size(tuple(operator.setting(1).tolist()), axis, 0)
            is_whole = x.shape == shape
            return x if is_whole else editor.copy(operator, x, *map(shape_constant, (start, shape)))
        if operator.kind == "PAD":
            amounts = operator.setting(1).tolist()
            amounts[2 * axis : 2 * axis + 2] = 0, 0
            return editor.copy(operator, x, shape_constant(amounts)) if any(amounts) else x
        return editor.copy(operator, *operands)


def _scales(graph: Graph) -> dict[Value, QuantParams]:
    """Find the scale and zero point of each integer value that shares them with a labelled one."""
    block, alike = graph.main, DisjointSets()
    for operator in block.operators:
        if operator.has(Trait.MOVEMENT) or operator.kind in ("MAX_POOL2D", "CLAMP"):
            alike.join(operator.inputs[0], operator.output)
    values = [*block.inputs, *(y for operator in block.operators for y in operator.outputs)]
    given = [(x, label.params) for x in values for label in x.labels if x.dtype.is_integer]
    given += [(port.value, port.params) for port in Signature.of(graph).inputs]
    found = {alike.find(x): replace(params, channel_scales=()) for x, params in given if params}
    return {x: found[alike.find(x)] for x in values if alike.find(x) in found}
