"""Runs the float graph on the user's samples, and notes what each value holds."""

from collections.abc import Mapping
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tosa_tools.data.samples import Progress, Samples
from tosa_tools.data.stored import coerce_inputs
from tosa_tools.executor.program import Program
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.quant_params import INFINITE, Range
from tosa_tools.quantizer.calibration.running import require_finite, run_samples
from tosa_tools.quantizer.calibration.statistics import FilterKey, Statistics
from tosa_tools.spec.types import Array, Shape

_MOST_MOMENTS = 1200**2  # For one filter. A larger one has its weights simply rounded.
_PATCHES = 512  # For each convolution and sample.


def _kernel(operator: Operator) -> Shape:
    shape = operator.inputs[1].shape
    return shape[1:3] if operator.kind == "CONV2D" else shape[:2]


def _patches(operator: Operator, x: Array, rng: np.random.Generator) -> Array:
    """Draw some input windows, as [groups, windows, weights of one output channel]."""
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
    def __init__(self, graph: Graph) -> None:
        self._ranges: dict[Value, Range] = {}
        self._moments: dict[FilterKey, Array] = {}
        self._whole = set(graph.main.inputs)
        self._rng = np.random.default_rng(0)
        self._filters: dict[Value, list[Operator]] = {}
        self._waiting: dict[FilterKey, list[Array]] = {}
        for operator in filter(_has_moments, graph.main.operators):
            self._filters.setdefault(operator.inputs[0], []).append(operator)

    def __call__(self, value: Value, array: Array) -> None:
        if not value.dtype.is_float:
            return
        if value in self._whole and (array != np.rint(array)).any():
            self._whole.remove(value)
        if not (seen := Range.of(array)).peak < INFINITE:  # Fillers saturate; they need no range.
            seen = Range.of_finite(array)
            array = np.nan_to_num(array).clip(*seen)
        self._ranges[value] = seen.joined(self._ranges.get(value, seen))
        for operator in self._filters.get(value, ()):
            waiting = self._waiting.setdefault(key := (operator.kind, operator.inputs[1]), [])
            waiting.append(_patches(operator, array, self._rng))
            if len(waiting) * waiting[0].shape[1] >= _PATCHES:
                self._add_up(key)

    def _add_up(self, key: FilterKey) -> None:
        rows = np.concatenate(self._waiting.pop(key), 1)
        self._moments[key] = self._moments.get(key, 0) + rows.mT @ rows

    def finish(self) -> Statistics:
        for key in list(self._waiting):
            self._add_up(key)
        return Statistics(self._ranges, self._moments, frozenset(self._whole))


def collect_statistics(graph: Graph, samples: Samples, progress: Progress) -> Statistics:
    """Run a working graph on the samples, which are in the layout of its inputs."""
    program, observer = Program(graph), _Observer(graph)

    def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
        arrays = list(coerce_inputs(graph, inputs).values())
        for value, array in zip(graph.main.inputs, arrays, strict=True):
            observer(value, array)
        return dict(zip(graph.output_names, program.execute(arrays, watch=observer), strict=True))

    for index, outputs in enumerate(run_samples(run, graph, samples)):
        require_finite(outputs, index)
        progress(index + 1, len(samples))
    return observer.finish()
