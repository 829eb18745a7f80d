"""Runs a streamed file on whole windows, as the model that it was converted from is run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tosa_tools.ir.budget import counting, turns
from tosa_tools.ir.builder import Builder, constant, shape_constant, zero
from tosa_tools.ir.cloning import clone, working_copy
from tosa_tools.ir.dead_code import remove_dead_code
from tosa_tools.ir.finalize import finalize
from tosa_tools.ir.graph import Block, Graph, Value
from tosa_tools.ir.provenance import Label, Record, Stream
from tosa_tools.runtime.executors import Executor
from tosa_tools.runtime.ports import Signature
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import Array, Shape
from tosa_tools.support.errors import UnreadableFileError


def is_streamed(graph: Graph) -> bool:
    return bool(graph.record and graph.record.streams)


def _fits(stream: Stream, shape: Shape) -> bool:
    is_axis = 0 <= stream.axis < len(shape)
    return is_axis and 0 < shape[stream.axis] == stream.hop <= stream.length < 1 << 31


class _Steps:
    """Says how many steps fill a window, and along which stored axis each input is cut."""

    def __init__(self, graph: Graph) -> None:
        signature = Signature.of(graph)
        self.record, ports = signature.record, {port.name: port for port in signature.inputs}
        streams, states = self.record.streams, self.record.stream_states
        fits = all(
            name in ports and _fits(x, ports[name].real_shape) for name, x in streams.items()
        )
        if not (fits and {*states} <= signature.states.keys() - streams.keys()):
            raise UnreadableFileError("the file's record of its streams does not fit its inputs")
        self.axes = {name: x.stored_axis(ports[name].encoding) for name, x in streams.items()}
        self.count = max(-(-x.length // x.hop) for x in streams.values())
        self.states = {name: signature.states[name] for name in states}
        self.initial = {
            name: np.full(
                ports[name].shape, ports[name].zero_point or 0, ports[name].value.dtype.numpy
            )
            for name in states
        }

    def padding(self, name: str, rank: int) -> list[tuple[int, int]]:
        """Return what makes a window a whole number of hops, by axis. No result depends on it."""
        stream = self.record.streams[name]
        before = self.count * stream.hop - stream.length
        return [(before * (axis == self.axes[name]), 0) for axis in range(rank)]


class WindowExecutor(Executor):
    def __init__(self, step: Executor, graph: Graph) -> None:
        self._step, self._steps = step, _Steps(graph)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        steps, hops = self._steps, {}
        for name, axis in steps.axes.items():
            window = np.asarray(inputs[name])
            hops[name] = np.split(
                np.pad(window, steps.padding(name, window.ndim)), steps.count, axis
            )
        states, outputs = steps.initial, {}
        for index in range(steps.count):
            outputs = self._step.run({**inputs, **states, **{n: x[index] for n, x in hops.items()}})
            states = {name: outputs.pop(output) for name, output in steps.states.items()}
        self.device = self._step.device
        return outputs


def unrolled(graph: Graph) -> Graph:
    """Chain as many steps as fill a window. The result has the interface of the window's model."""
    steps, (step, _), builder = _Steps(graph), working_copy(graph), Builder()
    given = {
        x.name: Value(x.dtype, x.shape, x.name)
        for x in step.main.inputs
        if x.name not in steps.states
    }
    padded, results = dict[str, Value](), dict[str, Value]()
    for name, axis in steps.axes.items():
        x = given[name]
        x.shape = with_size(x.shape, axis, steps.record.streams[name].length)
        amounts = shape_constant(np.ravel(steps.padding(name, x.rank)).tolist())
        padded[name] = builder.emit("PAD", x, amounts, zero(x.dtype))
    states = {
        x.name: constant(steps.initial[x.name], x.dtype)
        for x in step.main.inputs
        if x.name in steps.states
    }
    with counting(step.operators()):
        for index in turns(range(steps.count)):
            copy, _ = clone(step)
            feeds = dict[Value, Value]()
            for x in copy.main.inputs:
                if x.name in padded:
                    start = with_size(
                        (0,) * x.rank, axis := steps.axes[x.name], index * x.shape[axis]
                    )
                    feeds[x] = builder.emit(
                        "SLICE", padded[x.name], *map(shape_constant, (start, x.shape))
                    )
                    feeds[x].labels = (*_moved_back(x.labels, steps.count - 1 - index),)
                else:
                    feeds[x] = states.get(x.name) or given[x.name]
                    feeds[x].labels += x.labels * (index == 0)
            for operator in copy.main.operators:
                operator.inputs = [feeds.get(x, x) for x in operator.inputs]
                for y in builder.append(operator).outputs:
                    y.labels = (*_moved_back(y.labels, steps.count - 1 - index),)
            results = {name: feeds.get(y, y) for name, y in copy.named_outputs()}
            states = {name: results.pop(output) for name, output in steps.states.items()}
    main = Block(step.main.name, [*given.values()], [*results.values()], builder.operators)
    remove_dead_code(main)
    return finalize(Graph([main, *step.blocks[1:]], _of_window(steps), output_names=[*results]))


def _moved_back(labels: tuple[Label, ...], steps: int) -> Iterator[Label]:
    """Yield the labels of the frames that so many steps earlier were the newest."""
    for label in labels:
        if not steps:
            yield label
        elif label.parts and (frames := label.parts[0]).runs[0][0] >= steps * frames.count:
            runs = tuple(
                (a - steps * frames.count, b - steps * frames.count) for a, b in frames.runs
            )
            yield replace(label, parts=(replace(frames, runs=runs), *label.parts[1:]))


def _of_window(steps: _Steps) -> Record:
    record = steps.record
    return replace(
        record,
        inputs={name: x for name, x in record.inputs.items() if name not in steps.states},
        outputs={
            name: x for name, x in record.outputs.items() if name not in steps.states.values()
        },
        states={name: x for name, x in record.states.items() if name not in steps.states},
        streams={},
        stream_states=[],
    )
