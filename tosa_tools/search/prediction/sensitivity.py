"""Predicts how much noise each group's rounding adds to the outputs, at each of its precisions.

A random sign is put on each element of the outputs, and its gradient is carried back through the
float graph. The gradient times a tensor's real rounding error then has, on average, the square of
the error that reaches the outputs. So one backward pass measures every group at once.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from tosa_tools.data.samples import Progress, Samples
from tosa_tools.executor.program import evaluate
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.ir.quant_params import INFINITE, QuantParams
from tosa_tools.quantizer.analysis.filters import as_rows, from_rows, has_constant_weights
from tosa_tools.quantizer.analysis.functions import find_functions
from tosa_tools.quantizer.calibration.running import observe
from tosa_tools.quantizer.calibration.statistics import Statistics
from tosa_tools.quantizer.params import params_covering
from tosa_tools.quantizer.planning.groups import (
    Activations,
    Group,
    Level,
    defers_rounding,
    is_run_time_float,
    keeps_scale,
)
from tosa_tools.quantizer.planning.headroom import expected_range
from tosa_tools.quantizer.planning.io import exact_for_whole_numbers
from tosa_tools.quantizer.planning.precision import Precision, levels_of
from tosa_tools.quantizer.planning.rules import float_states
from tosa_tools.quantizer.weights.cache import WeightCache
from tosa_tools.quantizer.weights.rounding import lost_weights
from tosa_tools.search.prediction.gradients import input_gradients
from tosa_tools.search.prediction.importance import RowImportance
from tosa_tools.spec.declaration import Trait
from tosa_tools.spec.types import Array, DType

_FEWEST_PROBES, _MOST_PROBES = 32, 256
_WINDOW = 16  # Samples of a sequence that a gradient is carried back through.
_WEIGHT_BITS_TRIED = 6  # Each further bit is taken to quarter the noise.
# A comparison has no gradient. Its wrong decisions cost about so many times its operand's error.
_DECISION_GAIN = 10.0
_TRIED = Precision(DType.INT8), Precision(DType.INT8, is_clipped=True), Precision(DType.INT16)

Frame = dict[Value, Array]  # Every value of one run.


class _Reader(Enum):
    PRODUCT = auto()  # It reads the precision's type. So does a graph output.
    SUM = auto()  # It reads a wide value unrounded.
    POOL = auto()  # It reads 16 bits at most.


@dataclass(frozen=True)
class _Rounding:
    """Names the roundings of one group that always have the same number of bits."""

    group: Activations
    reader: _Reader
    is_table: bool  # Whether the value is a table's result.
    is_pooled: bool = False  # Whether it is an average at its input's step.

    def tried(self, level: Precision) -> int | None:
        """Return which of `_TRIED` a precision rounds it like, or None if it has 32 bits."""
        if level.dtype is DType.INT32:
            return 2 if self.reader is _Reader.POOL else None
        if level.is_wide and self.reader is _Reader.SUM:
            return 2 if self.is_table else None
        if level.dtype is DType.INT16:
            return 2
        return 3 if self.is_pooled and not level.is_wide else int(level.is_clipped)


class _Noise:
    """Sums the noise of some errors over the probes, in two ways, and takes the larger.

    The square of the sum sees errors that add up in step, as on a flat background. The sum of
    squares misses those, but varies much less from probe to probe.
    """

    def __init__(self, kinds: int) -> None:
        self._this_probe, self._coherent, self._independent = np.zeros((3, kinds))

    def add(self, gradient: Array, errors: Sequence[Array]) -> None:
        for index, error in enumerate(errors):
            effect = (gradient * error).ravel()
            self._this_probe[index] += effect.sum()
            self._independent[index] += effect @ effect

    def end_probe(self) -> None:
        self._coherent += np.square(self._this_probe)
        self._this_probe[:] = 0

    def __getitem__(self, index: int) -> float:
        total = max(self._coherent[index], self._independent[index])
        return float(total) if total < 1e30 else 1e30


class Sensitivity:
    def __init__(
        self, graph: Graph, statistics: Statistics, groups: Sequence[Group], weights: WeightCache
    ) -> None:
        self._graph, self._block, self._statistics = graph, graph.main, statistics
        self._functions, self._weights = find_functions(graph.main.operators), weights
        # These conditions choose between constants, or become a number themselves.
        self._steps = {
            op.inputs[0]
            for op in graph.main.operators
            if op.kind in ("SELECT", "CAST") and not any(map(is_run_time_float, op.inputs))
        }
        self._group_of = {v: g for g in groups if isinstance(g, Activations) for v in g.values}
        self._rng, self._probes, self._held_out_probes = np.random.default_rng(0), 0, 0
        self._of_activations: dict[_Rounding, _Noise] = {}
        self._of_weights: defaultdict[Value, _Noise] = defaultdict(lambda: _Noise(1))
        self.importance = RowImportance()
        self._lost: dict[Value, tuple[Array, Array]] = {}
        self._params: dict[Value, tuple[Value, list[QuantParams]]] = {}

    def measure(
        self,
        samples: Samples,
        folds: Sequence[int],
        gains: Mapping[str, Array | float],
        progress: Progress,
        rounds: int = 1,
    ) -> None:
        """`gains` has one over the deviation of each output that counts, for each element.

        `folds` has the fold of each sample. The graph's weights were not fitted to fold 0.
        If the samples go through the data in several `rounds`, each round has a share probed.
        """
        window = _WINDOW if float_states(self._graph) else 1
        frame, frames = Frame(), list[tuple[Frame, int]]()

        def end_sample(done: int, total: int) -> None:
            frames.append((dict(frame), folds[done - 1]))
            if len(frames) == window or done == total:
                stride = max(rounds, total // _MOST_PROBES if window == 1 else 0) | 1
                is_turn = (done - 1) // window % stride == 0  # It is odd, to meet every fold.
                for _ in range(-(-_FEWEST_PROBES * rounds // total) if is_turn else 0):
                    self._probe(frames, gains)
                frames.clear()
            progress(done, total)

        # A later operator may write its result over an array.
        observe(self._graph, samples, lambda v, x: frame.__setitem__(v, x.copy()), end_sample)

    def noise(self, groups: Sequence[Group]) -> dict[Group, dict[Level, float]]:
        """Return the noise of each level, as a share of the outputs' energy."""
        found: dict[Group, dict[Level, float]] = {
            group: dict.fromkeys(list[Level](group.levels), 0.0) for group in groups
        }
        for rounding, noise in self._of_activations.items():
            for level in rounding.group.levels:
                if (index := rounding.tried(level)) is not None:
                    found[rounding.group][level] += noise[index] / self._probes
        for group in groups:
            if not isinstance(group, Activations):
                tried = self._of_weights[group.values[0]][0] / max(self._held_out_probes, 1)
                share = self.importance.share_left(group.values[0])
                for bits in group.levels:
                    steps = levels_of(_WEIGHT_BITS_TRIED) / levels_of(bits)
                    found[group][bits] = tried * (share if bits < 8 else 1) * steps**2
        return found

    def _signs(self, value: Value) -> Array:
        return self._rng.integers(0, 2, value.shape).astype(np.float32) * 2 - 1

    def _probe(
        self, frames: Sequence[tuple[Frame, int]], gains: Mapping[str, Array | float]
    ) -> None:
        states, carried = float_states(self._graph), Frame()
        for frame, fold in reversed(frames):
            gradients = carried
            for name, value in self._graph.named_outputs():
                if name in gains and is_run_time_float(value):
                    gradient = self._signs(value) * np.float32(gains[name] / np.sqrt(value.size))
                    self._note(value, _Reader.PRODUCT, frame, gradient)
                    _accumulate(gradients, value, gradient)
            with np.errstate(all="ignore"):
                for operator in reversed(self._block.operators):
                    self._step_back(operator, frame, gradients, fold)
            carried = {output: gradients[v] for v, output in states.items() if v in gradients}
            self._probes += 1
            self._held_out_probes += fold == 0
        for noise in (*self._of_activations.values(), *self._of_weights.values()):
            noise.end_probe()

    def _step_back(self, operator: Operator, frame: Frame, gradients: Frame, fold: int) -> None:
        result, gradient = operator.output, gradients.pop(operator.output, None)
        # No gradient is carried through the CPU's regions either.
        is_decision = bool(operator.regions) or not (
            result.dtype.is_float or operator.kind == "QUANTIZE"
        )
        if gradient is None and not (is_decision and self._decides(operator)):
            return
        inputs = [frame[v] if v.data is None else v.data for v in operator.inputs]
        if is_decision or gradient is None:
            found = self._decision_gradients(operator)
        else:
            found = input_gradients(operator, inputs, frame[result], gradient)
            if has_constant_weights(operator):
                self.importance.add(operator, inputs[0], gradient, fold)
            # Weights are fitted to the other samples, and would look better than they are there.
            if fold == 0 and has_constant_weights(operator):
                error = self._weight_error(operator, inputs)
                self._of_weights[operator.inputs[1]].add(gradient, [error])
        for position, each in found:
            source = operator.inputs[position]
            if source.dtype.is_float and (reader := self._reader(operator, source)):
                self._note(source, reader, frame, each)
            _accumulate(gradients, source, each)

    def _decides(self, operator: Operator) -> bool:
        """Return whether it turns floats into a choice, other than between a table's curves."""
        is_inner = operator.output in self._functions and operator.kind != "CAST"
        return not is_inner or operator.output in self._steps

    def _decision_gradients(self, operator: Operator) -> Iterator[tuple[int, Array]]:
        for position, value in enumerate(operator.inputs):
            if is_run_time_float(value):
                low, high = self._statistics.ranges[value]
                deviation = (high - low) / 8 or 1
                yield (
                    position,
                    self._signs(value) * np.float32(_DECISION_GAIN / deviation / value.size**0.5),
                )

    def _reader(self, operator: Operator, value: Value) -> _Reader | None:
        """Say how an operator reads a value, or return None if it leaves rounding to the next."""
        function = self._functions.get(operator.output)
        if function and value is not function.argument and not function.is_arithmetic:
            return None
        if keeps_scale(operator) or defers_rounding(operator):
            return None
        if operator.kind in ("CONCAT", "QUANTIZE"):
            return None
        if operator.has(Trait.CONVOLUTION) or operator.kind == "MATMUL":
            return _Reader.PRODUCT
        return _Reader.POOL if operator.kind in ("AVG_POOL2D", "RESIZE", "ARGMAX") else _Reader.SUM

    def _note(self, value: Value, reader: _Reader, frame: Frame, gradient: Array) -> None:
        if value not in self._params:
            self._params[value] = self._candidates(value)
        root, candidates = self._params[value]
        if not candidates:
            return
        function, x = self._functions.get(root), frame[value].astype(np.float32, copy=False)
        if reader is _Reader.SUM and (root.producer is None or root.made_by("GATHER", "RESIZE")):
            reader = _Reader.PRODUCT  # It is stored in its type, whoever reads it.
        is_table = function is not None and not function.is_arithmetic
        rounding = _Rounding(self._group_of[value], reader, is_table, len(candidates) > len(_TRIED))
        noise = self._of_activations.setdefault(rounding, _Noise(len(candidates)))
        noise.add(gradient, [_rounding_error(x, params) for params in candidates])

    def _candidates(self, value: Value) -> tuple[Value, list[QuantParams]]:
        """Return the value that is really rounded, and its parameters at each precision tried."""
        root = value
        while root.producer and keeps_scale(root.producer) and root.producer.inputs[0].data is None:
            root = root.producer.inputs[0]
        if (given := root.made_by("DEQUANTIZE")) and given.quant_params.dtype.bits <= 8:
            return root, []
        found = [
            params_covering(expected_range(self._statistics, root, p), p.dtype) for p in _TRIED
        ]
        if pool := root.made_by("AVG_POOL2D"):
            found.append(params_covering(self._statistics.ranges[pool.inputs[0]], DType.INT8))
        if root in self._statistics.whole_inputs:
            found = [exact_for_whole_numbers(params) for params in found]
        return root, found

    def _weight_error(self, operator: Operator, inputs: Sequence[Array]) -> Array:
        """Return what rounding the weights changes in a convolution's result."""
        weights = operator.inputs[1]
        if weights not in self._lost:
            moments = self._statistics.moments.get((operator.kind, weights))
            levels = np.array([levels_of(_WEIGHT_BITS_TRIED)])
            rounded = self._weights.rounded(operator, np.zeros(1), 1, levels, moments)
            lost = from_rows(operator, lost_weights(as_rows(operator, inputs[1]), rounded.sets))
            bias = -np.atleast_1d(rounded.correction)
            self._lost[weights] = lost.astype(inputs[1].dtype), bias.astype(inputs[2].dtype)
        return evaluate(operator, [inputs[0], *self._lost[weights], *inputs[3:]])[0]


def _accumulate(gradients: Frame, value: Value, gradient: Array) -> None:
    gradients[value] = gradients[value] + gradient if value in gradients else gradient


def _rounding_error(x: Array, params: QuantParams) -> Array:
    """Return what rounding and saturating change. A fill value that saturates changes nothing."""
    scale, (low, high) = np.float32(params.scale), params.range
    return np.asarray(
        np.where(np.abs(x) < INFINITE, np.rint(x.clip(low, high) / scale) * scale - x, 0)
    )
