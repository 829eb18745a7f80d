"""Runs the float graph on the user's samples, and notes what each value holds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tosa_tools.data.series import Sample
from tosa_tools.errors import UsageError
from tosa_tools.executor.coercion import coerce
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.quantizer.grids import INFINITE, Range
from tosa_tools.spec.types import Array

_LONGEST_ROW = 1200  # Of the weights whose inputs' moments are measured; they take its square.
_PATCHES = 512  # For each convolution and sample.


class Series(Iterable[Sample], Sized, Protocol):
    """Samples in the layout of the graph's inputs. One may leave out the states."""


# Told after each sample how many are done, and how many there are.
Progress = Callable[[int, int], None]


@dataclass
class Statistics:
    ranges: dict[Value, Range] = field(default_factory=dict)
    moments: dict[Value, Array] = field(default_factory=dict)  # Of x xT, for a filter's weights.


def with_states(
    samples: Iterable[Sample],
    zeros: Mapping[str, Array],
    run: Callable[[dict[str, Array]], Mapping[str, Array]],
    states: Mapping[str, str],
) -> Iterator[Mapping[str, Array]]:
    """Each sample's outputs. A state that the data lacks is fed back, starting from `zeros`."""
    carried = dict(zeros)
    for sample in samples:
        outputs = run(carried | sample.arrays)
        carried = {name: outputs[output] for name, output in states.items()}
        yield outputs


def _patches(operator: Operator, x: Array, rng: np.random.Generator) -> Array:
    """Some of the input windows of a CONV2D, each as a row."""
    (top, bottom, left, right), about = operator.attributes["pad"], operator.attributes
    if top or bottom or left or right:
        x = np.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)])
    (dy, dx), (sy, sx), (_, height, width, _) = (
        about["dilation"],
        about["stride"],
        operator.inputs[1].shape,
    )
    spans = (height - 1) * dy + 1, (width - 1) * dx + 1
    windows = sliding_window_view(x, (1, *spans, x.shape[3]))[:, ::sy, ::sx, 0, 0, ::dy, ::dx]
    count = int(np.prod(windows.shape[:3]))
    picked = np.arange(count) if count <= _PATCHES else rng.integers(count, size=_PATCHES)
    chosen = windows[np.unravel_index(picked, windows.shape[:3])]
    return np.asarray(chosen.reshape(len(picked), -1), np.float32)


class _Observer:
    def __init__(self, graph: Graph) -> None:
        self.found, self._rng = Statistics(), np.random.default_rng(0)
        self._filters: dict[Value, list[Operator]] = {}
        self._waiting: dict[Value, list[Array]] = {}
        for operator in graph.main.operators:
            if operator.kind == "CONV2D" and operator.output.dtype.is_float:
                source, weights = operator.inputs[:2]
                if (
                    weights.data is not None
                    and 1 < weights.size // weights.shape[0] <= _LONGEST_ROW
                ):
                    self._filters.setdefault(source, []).append(operator)

    def __call__(self, value: Value, array: Array) -> None:
        if not value.dtype.is_float:
            return
        if not (seen := Range.of(array)).peak < INFINITE:  # Fillers saturate; they need no range.
            seen = Range.of_finite(array)
            array = np.nan_to_num(array).clip(*seen)
        self.found.ranges[value] = seen.joined(self.found.ranges.get(value, seen))
        for operator in self._filters.get(value, ()):
            waiting = self._waiting.setdefault(operator.inputs[1], [])
            waiting.append(_patches(operator, array, self._rng))
            if len(waiting) * len(waiting[0]) >= _PATCHES:
                self._add_up(operator.inputs[1])

    def _add_up(self, weights: Value) -> None:
        rows = np.concatenate(self._waiting.pop(weights))
        self.found.moments[weights] = self.found.moments.get(weights, 0) + (rows.T @ rows).astype(
            float
        )

    def finish(self) -> Statistics:
        for weights in list(self._waiting):
            self._add_up(weights)
        return self.found


def zero_states(graph: Graph, states: Mapping[str, str]) -> dict[str, Array]:
    return {v.name: np.zeros(v.shape, v.dtype.numpy) for v in graph.main.inputs if v.name in states}


def calibrate(
    graph: Graph,
    output_names: list[str],
    samples: Series,
    states: Mapping[str, str],
    progress: Progress,
) -> Statistics:
    program, observer = Program(graph), _Observer(graph)

    def run(inputs: dict[str, Array]) -> dict[str, Array]:
        arrays = [coerce(value, inputs[value.name]) for value in graph.main.inputs]
        for value, array in zip(graph.main.inputs, arrays, strict=True):
            observer(value, array)
        return dict(zip(output_names, program.execute(arrays, watch=observer), strict=True))

    for done, outputs in enumerate(
        with_states(samples, zero_states(graph, states), run, states), 1
    ):
        for name, array in outputs.items():
            if not np.isfinite(array).all():
                raise UsageError(f"on calibration sample {done - 1}, output '{name}' is not finite")
        progress(done, len(samples))
    return observer.finish()
