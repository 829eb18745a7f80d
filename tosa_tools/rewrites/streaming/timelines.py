"""Finds the values that slide along with the input, and which of their frames a step computes.

Such a value holds at each step what it held at the step before, moved along by its hop. So a step
computes only the newest frames, and a state keeps the older ones that are still read.
"""

from dataclasses import dataclass, replace
from math import gcd, prod

from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.rewrites.exact.windows import WINDOWED, Window, windows_of
from tosa_tools.spec.declaration import Trait
from tosa_tools.support.diagnostics import Diagnostic
from tosa_tools.support.errors import ConversionError, cannot_convert


@dataclass(frozen=True)
class Timeline:
    axis: int
    hop: int
    steady: range  # The frames that do not depend on the padding at the window's ends.
    padder: Operator | None = None  # The first operator that pads.


def frame_size(value: Value, axis: int) -> int:
    """Count the elements from one frame to the next."""
    return prod(value.shape[axis + 1 :])


class Plan:
    def __init__(self, graph: Graph) -> None:
        """Plan the step for the streams in the graph's record, or refuse if there is none."""
        assert graph.record
        block, record = graph.main, graph.record
        self.timelines: dict[Value, Timeline] = {}
        self.followed: dict[Operator, Timeline] = {}  # Those that work frame by frame.
        self.held: dict[Value, range] = {}  # The frames that a step reads, both old and new.
        self._constants: set[Value] = set()
        for x in (x for x in block.inputs if x.name in record.streams):
            stream = record.streams[x.name]
            axis = stream.stored_axis(record.inputs[x.name])
            self.timelines[x] = Timeline(axis, stream.hop, range(stream.length))
            self._hold(x, range(stream.length - stream.hop, stream.length))
        for operator in block.operators:
            self._follow(operator)
        for x in block.outputs:
            self._hold(x)
        for operator in reversed(block.operators):
            for x in filter(self.timelines.__contains__, operator.inputs):
                self._hold(x, self.reads(operator, x) if operator in self.followed else None)

    def computed(self, value: Value) -> range:
        """Return the frames of a value that a step computes."""
        return self.held[value][-self.timelines[value].hop :] if value in self.held else range(1)

    def shares(self) -> dict[Value, float]:
        """Return the share of each sliding value that a step computes."""
        return {x: len(self.computed(x)) / x.shape[self.timelines[x].axis] for x in self.held}

    def reads(self, operator: Operator, x: Value) -> range:
        """Return the frames of an operand that the computed frames of the result depend on."""
        results, axis = self.computed(operator.output), self.timelines[x].axis
        if operator.kind == "RESHAPE":
            before, after = (
                frame_size(x, axis),
                frame_size(operator.output, self.followed[operator].axis),
            )
            return range(results.start * after // before, -(-results.stop * after // before))
        reads = window_along(operator, axis).for_results(results).reads
        return range(max(reads.start, 0), min(reads.stop, x.shape[axis]))

    def _hold(self, value: Value, frames: range | None = None) -> None:
        if (timeline := self.timelines.get(value)) is None:
            return
        frames = range(value.shape[timeline.axis]) if frames is None else frames
        steady, earlier = timeline.steady, self.held.get(value, frames)
        if frames.start < steady.start or frames.stop > steady.stop:
            assert timeline.padder
            raise _refusal(
                timeline.padder,
                "it pads along time, so its results at the window's ends differ from step to step",
                "train the model without padding in time, or run it on whole windows",
            )
        stop = max(frames.stop, earlier.stop)
        start = min(frames.start, earlier.start, max(stop - timeline.hop, steady.start))
        self.held[value] = range(start, stop)

    def _follow(self, operator: Operator) -> None:
        varying = [x for x in operator.inputs if x.data is None and x not in self._constants]
        if operator.is_stateful or operator.regions:
            return
        if not varying:
            self._constants.update(operator.outputs)
            return
        given = [self.timelines[x] for x in varying if x in self.timelines]
        if len(given) < len(varying) or len({(each.axis, each.hop) for each in given}) > 1:
            return  # It reads whole windows, and so does all that follows it.
        steady = range(max(x.steady.start for x in given), min(x.steady.stop for x in given))
        joined = replace(
            given[0], steady=steady, padder=next((x.padder for x in given if x.padder), None)
        )
        if len(operator.outputs) == 1 and (timeline := _of_result(operator, varying, joined)):
            self.followed[operator] = timeline
            if operator.output.shape[timeline.axis] > 1:
                self.timelines[operator.output] = timeline


def window_along(operator: Operator, axis: int) -> Window:
    """Return which frames each frame of the result reads."""
    length = operator.inputs[0].shape[axis] if axis < operator.inputs[0].rank else 0
    if operator.kind in WINDOWED and axis:
        return windows_of(operator)[axis - 1]
    if operator.kind == "SLICE":
        return Window(operator.output.shape[axis], start=int(operator.setting(1)[axis]))
    if operator.kind == "PAD":
        return Window(operator.output.shape[axis], start=-int(operator.setting(1)[2 * axis]))
    return Window(length)


def _of_result(operator: Operator, varying: list[Value], x: Timeline) -> Timeline | None:
    """Return the timeline of an operator's result, or None if it needs whole windows."""
    kind, axis, y = operator.kind, x.axis, operator.output
    if kind == "RESHAPE":
        return _reshaped(varying[0], y, x)
    if kind == "TRANSPOSE":
        return replace(x, axis=operator.attributes["perms"].index(axis))
    if kind in ("SLICE", "PAD") or (kind in WINDOWED and axis < 3):
        is_first = varying == operator.inputs[:1]
        return _windowed(operator, window_along(operator, axis), x) if is_first else None
    if kind == "MATMUL":
        return x if varying == [operator.inputs[axis - 1]] and axis else None
    if kind == "ARGMAX" and operator.attributes["axis"] != axis:
        return replace(x, axis=axis - (operator.attributes["axis"] < axis))
    is_aligned = operator.has(Trait.ELEMENTWISE) or operator.has(Trait.ALONG_AXIS)
    if not (is_aligned or kind in ("RESCALE", "CONCAT")) or operator.attributes.get("axis") == axis:
        return None
    if operator.attributes.get("per_channel") and axis == y.rank - 1:
        return None
    operands = operator.data_inputs[:1] if kind == "TABLE" else operator.data_inputs
    # A constant that changes along time, such as a positional encoding, does not slide.
    is_alike = all(v.shape[axis] == (y.shape[axis] if v in varying else 1) for v in operands)
    return x if is_alike and set(varying) <= set(operands) else None


def _reshaped(x: Value, y: Value, timeline: Timeline) -> Timeline | None:
    outer, before = prod(x.shape[: timeline.axis]), frame_size(x, timeline.axis)
    for axis, size in enumerate(y.shape):
        if size > 1 and prod(y.shape[:axis]) == outer:
            after, steady = frame_size(y, axis), timeline.steady
            hop, rest = divmod(timeline.hop * before, after)
            steady = range(-(-steady.start * before // after), steady.stop * before // after)
            return None if rest else Timeline(axis, hop, steady, timeline.padder)
    return None


def _windowed(operator: Operator, window: Window, x: Timeline) -> Timeline | None:
    length = operator.inputs[0].shape[x.axis]
    if window.count > 1 and x.hop % window.stride:
        raise _refusal(
            operator,
            f"its stride along time is {window.stride}, and a step brings it {x.hop} new frame(s)",
            f"multiply the hop by {window.stride // gcd(window.stride, x.hop)}",
        )
    first = max(-((window.start - x.steady.start) // window.stride), 0)
    stop = min((x.steady.stop - window.span - window.start) // window.stride + 1, window.count)
    pads = window.reads.start < 0 or window.reads.stop > length
    padder = x.padder or (operator if pads else None)
    return Timeline(x.axis, max(x.hop // window.stride, 1), range(first, stop), padder)


def _refusal(operator: Operator, reason: str, hint: str) -> ConversionError:
    place = vars(operator.origin) if operator.origin else {}
    return cannot_convert([Diagnostic("no-streaming-form", reason, hint=hint, **place)])
