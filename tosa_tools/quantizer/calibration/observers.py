"""Runs the float graph on the user's samples, and notes what each value holds."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tosa_tools.data.samples import Progress, Samples
from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.quant_params import INFINITE, Range
from tosa_tools.quantizer.calibration.distribution import Distribution
from tosa_tools.quantizer.calibration.running import observe_each
from tosa_tools.quantizer.calibration.statistics import FilterKey, Moments, Statistics
from tosa_tools.spec.types import Array, Shape

_MOST_MOMENTS = 1200**2  # For one filter. A larger one has its weights simply rounded.
_FEWEST_BINNED = 32  # Elements. A smaller tensor has no values that are rare enough to clip.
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
    total = prod(windows.shape[:3])
    picked = np.arange(total) if total <= _PATCHES else rng.integers(total, size=_PATCHES)
    chosen = windows[np.unravel_index(picked, windows.shape[:3])]
    groups = 1 if operator.kind == "CONV2D" else x.shape[3]
    return np.ascontiguousarray(chosen.reshape(len(picked), -1, groups).transpose(2, 0, 1), float)


def _is_filter(operator: Operator) -> bool:
    is_2d = operator.kind in ("CONV2D", "DEPTHWISE_CONV2D")
    return is_2d and operator.output.dtype.is_float and operator.inputs[1].data is not None


class _MomentSums:
    """Adds up a filter's windows in batches, since one product of many is much faster."""

    def __init__(self) -> None:
        self._waiting: list[Array] = []
        self._count = 0.0
        self._first: Array | float = 0.0
        self._second: Array | float = 0.0

    def add(self, patches: Array) -> None:
        self._waiting.append(patches)
        if len(self._waiting) * patches.shape[1] >= _PATCHES:
            self._add_up()

    def _add_up(self) -> None:
        rows, self._waiting = np.concatenate(self._waiting, 1), []
        groups, _, length = rows.shape
        # Loud windows count for less. Their errors often saturate, and would drown all others here.
        energies = np.einsum("gwi,gwi->w", rows, rows)
        typical = np.median(energies[energies > 0]) if energies.any() else 1
        weights = typical / (typical + energies)
        weighted = rows * weights[:, None]
        self._count, self._first = self._count + weights.sum(), self._first + weighted.sum(1)
        if length > 1 and groups * length**2 <= _MOST_MOMENTS:
            self._second = self._second + weighted.mT @ rows

    @staticmethod
    def joined(parts: Sequence["_MomentSums"]) -> Moments:
        for part in parts:
            if part._waiting:
                part._add_up()
        count, first = sum(x._count for x in parts), sum(x._first for x in parts)
        second = sum(x._second for x in parts) / count
        return Moments(
            np.asarray(first / count), second if isinstance(second, np.ndarray) else None
        )


class Observer:
    """Notes what the values hold in the samples that it is shown."""

    def __init__(self, graph: Graph, has_histograms: bool) -> None:
        self._has_histograms = has_histograms
        self._distributions: dict[Value, Distribution] = {}
        self._moments: defaultdict[FilterKey, _MomentSums] = defaultdict(_MomentSums)
        self._whole = set(graph.main.inputs)
        self._rng = np.random.default_rng(0)
        self._filters: dict[Value, list[Operator]] = {}
        for operator in filter(_is_filter, graph.main.operators):
            self._filters.setdefault(operator.inputs[0], []).append(operator)

    def __call__(self, value: Value, array: Array) -> None:
        if not value.dtype.is_float:
            return
        if value in self._whole and (array != np.rint(array)).any():
            self._whole.remove(value)
        if not (seen := Range.of(array)).peak < INFINITE:  # Fillers saturate; they need no range.
            seen = Range.of_finite(array)
            array = np.nan_to_num(array).clip(*seen)
        if value not in self._distributions:
            is_step = value.producer and Annotation.RECURRENT in value.producer.annotations
            has_histogram = self._has_histograms and value.size >= _FEWEST_BINNED and not is_step
            self._distributions[value] = Distribution(has_histogram)
        self._distributions[value].add(array, seen)
        for operator in self._filters.get(value, ()):
            patches = _patches(operator, array, self._rng)
            self._moments[operator.kind, operator.inputs[1]].add(patches)

    @staticmethod
    def statistics(observers: Sequence["Observer"]) -> Statistics:
        """Join what several observers of one graph have seen."""
        first, whole = observers[0], set.intersection(*(each._whole for each in observers))
        ranges, clipped, smallest = {}, {}, {}
        for value in first._distributions:
            seen = Distribution.joined([each._distributions[value] for each in observers])
            # Whole numbers get their room when their scale is rounded up to a power of two.
            ranges[value] = seen.range if value in whole else seen.likely_range(value.size)
            smallest[value] = seen.smallest
            can_clip = first._has_histograms and value not in whole
            if can_clip and (narrower := seen.clipped_range()) != seen.range:
                clipped[value] = narrower
        moments = {
            key: _MomentSums.joined([each._moments[key] for each in observers])
            for key in first._moments
        }
        return Statistics(ranges, clipped, moments, frozenset(whole), smallest)


def observe_folds(
    graph: Graph,
    samples: Samples,
    folds: Sequence[int],
    progress: Progress,
    for_8_bits: bool = True,
    left_out: int | None = None,
) -> list[Observer]:
    """Measure a working graph on the samples, with an observer for each fold but `left_out`."""
    observers = {fold: Observer(graph, for_8_bits) for fold in sorted(set(folds) - {left_out})}
    observe_each(graph, samples, (observers.get(fold) for fold in folds), progress)
    return list(observers.values())
