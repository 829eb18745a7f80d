"""Checks that a subgraph which rounds more often than ONNX does still stays within one step."""

from collections.abc import Collection, Iterator

import numpy as np

from tosa_tools.executor.program import Program
from tosa_tools.ir.annotations import Annotation
from tosa_tools.ir.budget import budget
from tosa_tools.ir.graph import MAIN, Block, Graph, Operator, Value
from tosa_tools.quantizer.errors import MEASURE_IT, NoIntegerForm, TooCoarse
from tosa_tools.quantizer.lowering.subgraphs import LoweredSubgraph, Subgraph, inputs_of
from tosa_tools.quantizer.resolution import LEVELS, Resolution, find_pieces
from tosa_tools.spec.types import Array, DType
from tosa_tools.support.errors import ExecutionError

# Of each input's range, around its zero point. Above 1, most values lie at the ends of the range.
_SPREADS = (1.0, 0.25, 0.03, 8.0)
_INT32_SPAN = (-128, 127)  # Real data is far from this type's limits, where all would saturate.
_ENOUGH_RESULTS, _MOST_ROUNDS = 2048, 16  # A small subgraph is tried several times.
_LEAST_STEPS = 128  # That a result must reach, if its scale is our choice.


def check_accuracy(subgraph: Subgraph, lowered: LoweredSubgraph, chosen: Collection[Value]) -> None:
    """Run both forms on seeded inputs, and raise NoIntegerForm if they differ too much.

    `chosen` are the results that the model leaves in float. One of those may be off by a step and
    by a part of what one step of the inputs does to it. It must use eight bits of its range, and
    its steps must be fine enough to show quiet inputs.
    """
    largest = max(subgraph, key=_largest_tensor)
    budget().node = largest.origin
    budget().check_bytes(_largest_tensor(largest))
    trial = _Trial(subgraph, lowered)
    peaks = {value: 0.0 for value in lowered.replaced if value in chosen}
    pieces = find_pieces(subgraph, map(_source, peaks)) if peaks else {}
    resolutions = {v: Resolution(pieces[_source(v)], _real_step(v)) for v in peaks}

    def run(arrays: list[Array], level: float | None, is_quiet: bool) -> list[dict[Value, Array]]:
        wanted, got = trial.run_floats(arrays), trial.run_integers(arrays)
        exact = trial.unrounded
        nudged = trial.run_floats(trial.nudge(arrays)) if peaks else wanted
        for value, each in resolutions.items():
            each.add_peaks(exact[value])
            if is_quiet:
                each.add(level, exact[value], trial.unrounded[value], got[value])
        return [wanted, got, nudged]

    for spread, arrays in trial.inputs(_SPREADS):
        wanted, got, nudged = run(arrays, None, spread == min(_SPREADS))
        for value in lowered.replaced:
            allowed = float(_is_rounded(value))
            if value in peaks:
                peaks[value] = max(peaks[value], np.abs(wanted[value]).max())
                moved = np.abs(nudged[value] - wanted[value])
                allowed += max(moved.max() / 2, peaks[value] * 2.0**-14)
            if (worst := np.abs(wanted[value] - got[value]).max()) > allowed:
                raise _blamed(f"in integers it would be off by {worst:.0f} steps", value)
    for value, peak in peaks.items():
        if peak < _LEAST_STEPS and trial.is_ever_nonzero(value):
            raise _blamed("its range cannot be bounded closely enough", value)
    for level in LEVELS if any(each.has_quantities for each in resolutions.values()) else ():
        for _, arrays in trial.inputs([min(_SPREADS)], level):
            run(arrays, level, is_quiet=True)
    for value, resolution in resolutions.items():
        if resolution.is_lost:
            reason = "the bound on its range leaves no precision for usual values"
            raise TooCoarse(reason, value).at(_source(value))


def _largest_tensor(operator: Operator) -> int:
    return max(x.size * x.dtype.numpy.itemsize for x in (*operator.inputs, *operator.outputs))


def _blamed(reason: str, value: Value) -> NoIntegerForm:
    return NoIntegerForm(reason, MEASURE_IT).at(_source(value))


def _source(result: Value) -> Value:
    rounding = result.made_by("QUANTIZE")
    return rounding.inputs[0] if rounding else result


def _real_step(result: Value) -> float:
    rounding = result.made_by("QUANTIZE")
    return rounding.quant_params.scale if rounding else 1.0


def _in_steps(result: Value, real: Array) -> Array:
    if (rounding := result.made_by("QUANTIZE")) is None:
        return real
    return real / rounding.quant_params.scale + rounding.quant_params.zero_point


def _is_rounded(value: Value) -> bool:
    """Return whether QuantizeLinear gives the value. With per-channel scales, it ends in a CAST."""
    annotations = value.producer.annotations if value.producer else Annotation.NONE
    return bool(value.made_by("QUANTIZE")) or Annotation.QUANTIZES in annotations


class _Trial:
    """Runs a subgraph's float and integer operators on the same stored inputs."""

    def __init__(self, subgraph: Subgraph, lowered: LoweredSubgraph) -> None:
        given = inputs_of(subgraph)
        sources = [source for value in given if (source := value.made_by("DEQUANTIZE"))]
        self._points = {source.inputs[0]: source.quant_params.zero_point for source in sources}
        stored = (s.inputs[0] if (s := v.made_by("DEQUANTIZE")) else v for v in given)
        self._inputs, self._results = list(dict.fromkeys(stored)), list(lowered.replaced)
        # Any other input may hold indices.
        self._numbers = {*self._points, *(op.inputs[0] for op in subgraph if op.kind == "CAST")}
        self._rng, self._first = np.random.default_rng(0), subgraph[0].output
        self._unrounded = [
            q.inputs[0] if (q := v.made_by("QUANTIZE")) else v for v in self._results
        ]
        self.unrounded: dict[Value, Array] = {}  # Of the last float run, in steps of the result.
        self._nonzero: set[Value] = set()
        outputs, operators = [*self._results, *self._unrounded], [*sources, *subgraph]
        self._floats = Program(Graph([Block(MAIN, self._inputs, outputs, operators)]))
        outputs = list(lowered.replaced.values())
        operators = [operator for group in lowered.emitted.values() for operator in group]
        self._integers = Program(Graph([Block(MAIN, self._inputs, outputs, operators)]))

    def inputs(
        self, spreads: Collection[float], level: float | None = None
    ) -> Iterator[tuple[float, list[Array]]]:
        """Draw inputs around their zero points, or around a `level` in their range, from 0 to 1."""
        size = min((value.size for value in self._results), default=1)
        for _ in range(min(-(-_ENOUGH_RESULTS // size), _MOST_ROUNDS)):
            for spread in spreads:
                yield spread, [self._draw(value, spread, level) for value in self._inputs]

    def _draw(self, value: Value, spread: float, level: float | None) -> Array:
        """Draw a test input. Values that may be indices stay at the zero point."""
        if value.dtype is DType.BOOL:
            return np.asarray(self._rng.random(value.shape) < 0.5)
        center, spread = self._points.get(value, 0), spread if value in self._numbers else 0
        span = _INT32_SPAN if value.dtype is DType.INT32 else value.dtype.limits
        if spread and level is not None:
            center = round(span[0] + level * (span[1] - span[0]))
        steps = (self._rng.uniform(*span, value.shape) - center) * spread + center
        return np.asarray(np.rint(steps).clip(*span), value.dtype.numpy)

    def nudge(self, arrays: list[Array]) -> list[Array]:
        """Move each element of the numeric inputs by one step, up or down."""
        return [
            value.dtype.nearest(x + self._rng.choice([-1.0, 1.0], x.shape), 0)
            if value in self._numbers and value.dtype.is_integer
            else x
            for value, x in zip(self._inputs, arrays, strict=True)
        ]

    def run_floats(self, arrays: list[Array]) -> dict[Value, Array]:
        results = self._run(self._floats, arrays)
        real = dict(zip(self._results, results[len(self._results) :], strict=True))
        self.unrounded = {value: _in_steps(value, x) for value, x in real.items()}
        self._nonzero.update(value for value, x in real.items() if x.any())
        return dict(zip(self._results, results, strict=False))

    def run_integers(self, arrays: list[Array]) -> dict[Value, Array]:
        return dict(zip(self._results, self._run(self._integers, arrays), strict=True))

    def is_ever_nonzero(self, result: Value) -> bool:
        """Return whether a result has been anything but zero before it was rounded."""
        return result in self._nonzero

    def _run(self, program: Program, arrays: list[Array]) -> list[Array]:
        try:
            return [result.astype(np.float64) for result in program.execute(arrays)]
        except ExecutionError as error:
            raise NoIntegerForm(f"it is not defined for every input ({error})").at(
                self._first
            ) from None
