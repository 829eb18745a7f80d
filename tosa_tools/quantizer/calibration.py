"""Runs the float graph on the user's samples, and notes what each value holds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from math import prod
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tosa_tools.data.samples import Sample
from tosa_tools.errors import UsageError
from tosa_tools.executor.coercion import coerce
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.quantizer.filters import FilterKey
from tosa_tools.quantizer.grids import INFINITE, Range
from tosa_tools.spec.types import Array, DType, Shape

_MOST_MOMENTS = 1200**2  # For one filter. A larger one has its weights simply rounded.
_PATCHES = 512  # For each convolution and sample.


class Series(Iterable[Sample], Sized, Protocol):
    """Samples in the layout of the graph's inputs. One may leave out the states."""


# Told after each sample how many are done, and how many there are.
Progress = Callable[[int, int], None]


@dataclass
class Statistics:
    activations: DType  # What the user asked for.
    ranges: dict[Value, Range] = field(default_factory=dict)
    moments: dict[FilterKey, Array] = field(default_factory=dict)  # Sums of x xT.
    whole: set[Value] = field(default_factory=set)  # The inputs that held only whole numbers.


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


def _kernel(operator: Operator) -> Shape:
    shape = operator.inputs[1].shape
    return shape[1:3] if operator.kind == "CONV2D" else shape[:2]


def _patches(operator: Operator, x: Array, rng: np.random.Generator) -> Array:
    """Some input windows, as [groups, windows, weights of one output channel]."""
    top, bottom, left, right = operator.attributes["pad"]
    if top or bottom or left or right:
        x = np.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)])
    (dy, dx), (sy, sx) = operator.attributes["dilation"], operator.attributes["stride"]
    height, width = _kernel(operator)
    span = 1, (height - 1) * dy + 1, (width - 1) * dx + 1, x.shape[3]
    windows = sliding_window_view(x, span)[:, ::sy, ::sx, 0, 0, ::dy, ::dx]
    count = prod(windows.shape[:3])
    picked = np.arange(count) if count <= _PATCHES else rng.integers(count, size=_PATCHES)
    chosen = windows[np.unravel_index(picked, windows.shape[:3])]
    groups = 1 if operator.kind == "CONV2D" else x.shape[3]
    return np.ascontiguousarray(chosen.reshape(len(picked), -1, groups).transpose(2, 0, 1), float)


def _has_moments(operator: Operator) -> bool:
    if operator.kind not in ("CONV2D", "DEPTHWISE_CONV2D") or not operator.output.dtype.is_float:
        return False
    weights = operator.inputs[1]
    length = weights.size // operator.output.shape[3]
    groups = 1 if operator.kind == "CONV2D" else weights.shape[2]
    return weights.data is not None and length > 1 and groups * length**2 <= _MOST_MOMENTS


class _Observer:
    def __init__(self, graph: Graph, activations: DType) -> None:
        self.found = Statistics(activations, whole=set(graph.main.inputs))
        self._rng = np.random.default_rng(0)
        self._filters: dict[Value, list[Operator]] = {}
        self._waiting: dict[FilterKey, list[Array]] = {}
        for operator in filter(_has_moments, graph.main.operators):
            self._filters.setdefault(operator.inputs[0], []).append(operator)

    def __call__(self, value: Value, array: Array) -> None:
        if not value.dtype.is_float:
            return
        if value in self.found.whole and (array != np.rint(array)).any():
            self.found.whole.remove(value)
        if not (seen := Range.of(array)).peak < INFINITE:  # Fillers saturate; they need no range.
            seen = Range.of_finite(array)
            array = np.nan_to_num(array).clip(*seen)
        self.found.ranges[value] = seen.joined(self.found.ranges.get(value, seen))
        for operator in self._filters.get(value, ()):
            waiting = self._waiting.setdefault(key := (operator.kind, operator.inputs[1]), [])
            waiting.append(_patches(operator, array, self._rng))
            if len(waiting) * waiting[0].shape[1] >= _PATCHES:
                self._add_up(key)

    def _add_up(self, key: FilterKey) -> None:
        rows = np.concatenate(self._waiting.pop(key), 1)
        self.found.moments[key] = self.found.moments.get(key, 0) + rows.mT @ rows

    def finish(self) -> Statistics:
        for key in list(self._waiting):
            self._add_up(key)
        return self.found


def not_finite(output: str, sample: int) -> UsageError:
    return UsageError(f"on calibration sample {sample}, output '{output}' is not finite")


def zero_states(graph: Graph, states: Mapping[str, str]) -> dict[str, Array]:
    return {v.name: np.zeros(v.shape, v.dtype.numpy) for v in graph.main.inputs if v.name in states}


def calibrate(
    graph: Graph,
    output_names: list[str],
    samples: Series,
    states: Mapping[str, str],
    activations: DType,
    progress: Progress,
) -> Statistics:
    program, observer = Program(graph), _Observer(graph, activations)

    def run(inputs: dict[str, Array]) -> dict[str, Array]:
        arrays = [coerce(value, inputs[value.name]) for value in graph.main.inputs]
        for value, array in zip(graph.main.inputs, arrays, strict=True):
            observer(value, array)
        return dict(zip(output_names, program.execute(arrays, watch=observer), strict=True))

    results = with_states(samples, zero_states(graph, states), run, states)
    for done, outputs in enumerate(results, 1):
        for name, array in outputs.items():
            if not np.isfinite(array).all():
                raise not_finite(name, done - 1)
        progress(done, len(samples))
    return observer.finish()
