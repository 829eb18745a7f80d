"""Generates seeded random inputs. A trial run finds the range that is valid for each input."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from tosa_tools.data.coercion import Expected
from tosa_tools.data.samples import Sample, Samples
from tosa_tools.ir.graph import Graph
from tosa_tools.reference.inputs.domains import MASK, Range, index_ranges
from tosa_tools.reference.ort.runner import OnnxRunner
from tosa_tools.reference.ort.runtime import NodeCall
from tosa_tools.runtime.runners import Runner
from tosa_tools.spec.types import Array, is_float
from tosa_tools.support.errors import NoReferenceError, UnpredictableError

_POSITIVE, _WITHIN_ONE = (0.5, 4.0), (-0.9, 0.9)
_DEVIATIONS = 8.0  # Standard deviations from zero to the end of a quantised input's range.
_WIDE_INTEGERS = (-100.0, 100.0)  # Small, so that sums and products still fit in 32 bits.
# The valid range of an operand, by operator and operand index.
_DOMAINS: dict[str, dict[int, Range]] = {
    "Acos": {0: _WITHIN_ONE},
    "Acosh": {0: (1.0, 4.0)},
    "Asin": {0: _WITHIN_ONE},
    "Atanh": {0: _WITHIN_ONE},
    "BatchNormalization": {4: _POSITIVE},
    "BitShift": {1: (0.0, 7.0)},
    "DequantizeLinear": {1: _POSITIVE},
    "Div": {1: _POSITIVE},
    "Log": {0: _POSITIVE},
    "Mod": {1: _POSITIVE},
    "QuantizeLinear": {1: _POSITIVE},
    "Reciprocal": {0: _POSITIVE},
    "Sqrt": {0: _POSITIVE},
}
_RECURRENT = ("GRU", "LSTM", "RNN")
_INDEXED = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")
_INDEX_ARITHMETIC = ("Add", "Mul", "Range", "ReduceSum", "Sub")  # May compute one from an input.
# These operators only move the values of their first input.
_DATA_MOVEMENT = frozenset(
    {"Cast", "CastLike", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice"}
    | {"Split", "Squeeze", "Tile", "TopK", "Transpose", "Unsqueeze"}
)


def seeded_samples(
    expected: Sequence[Expected],
    ranges: Mapping[str, Range],
    limits: Mapping[str, Range],
    zeros: Collection[str],
    seed: int,
    count: int,
) -> Samples:
    """Draw `count` samples of the inputs that are not fixed.

    `ranges` holds the valid range of an input, and `limits` the range that a quantised input can
    represent. The inputs in `zeros` are all zero.
    """
    free = [port for port in expected if port.fixed is None]

    def value(generator: np.random.Generator, port: Expected) -> Array:
        if port.name in zeros:
            return np.zeros(port.shape, port.dtype)
        drawn = _draw(generator, port, ranges.get(port.name))
        if port.name in limits:
            low, high = limits[port.name]
            drawn = np.clip(
                drawn if port.name in ranges else _scaled_into(drawn, low, high), low, high
            )
        return np.asarray(drawn).astype(port.dtype)

    def read() -> Iterator[Sample]:
        generator = np.random.default_rng(seed)
        for index in range(count):
            name = f"seed {seed}[{index}]" if count > 1 else f"seed {seed}"
            yield Sample(name, {port.name: value(generator, port) for port in free})

    return Samples(f"seed {seed}", frozenset(port.name for port in free), count, read, count > 1)


def within_recorded(
    expected: Sequence[Expected], ranges: Mapping[str, Range], recorded: Mapping[str, Range]
) -> dict[str, Range]:
    """Narrow the ranges to draw from, so that no input leaves the one that a file records."""
    narrowed = dict(ranges)
    for port in (port for port in expected if port.name in recorded):
        low, high = allowed = recorded[port.name]
        usual = (-_DEVIATIONS, _DEVIATIONS) if is_float(port.dtype) else _integer_range(port, None)
        first, last = ranges.get(port.name, usual)
        if first < low or high < last:
            common = max(first, low), min(last, high)
            narrowed[port.name] = common if common[0] < common[1] else allowed
    return narrowed


def _scaled_into(normal: Array, low: float, high: float) -> Array:
    """Scale standard normal values so that they lie well inside the range from `low` to `high`.

    Real data seldom nears the ends of its range, and noise that does saturates later layers.
    """
    return np.asarray(np.where(normal < 0, -low, high) * normal / _DEVIATIONS)


def _draw(generator: np.random.Generator, port: Expected, within: Range | None) -> Any:
    if is_float(port.dtype):
        if within is None:
            return generator.standard_normal(port.shape)
        return generator.uniform(*within, port.shape)
    low, high = _integer_range(port, within)
    values = generator.integers(low, high, port.shape, endpoint=True)
    if within == MASK and values.size:
        values.flat[0] = high  # A mask that hides everything would test nothing.
    elif 0 < low < high and values.size and values.min() == high:
        values.flat[-1] = generator.integers(low, high)  # Full lengths alone would test no padding.
    return values


def _integer_range(port: Expected, within: Range | None) -> tuple[int, int]:
    if port.dtype.kind not in "iu":
        return 0, 1
    info = np.iinfo(port.dtype)
    low, high = within or ((info.min, info.max) if info.bits <= 16 else _WIDE_INTEGERS)
    low = max(int(np.ceil(low)), info.min)
    return low, max(low, min(int(high), info.max))


def ranges_by_trial(expected: Sequence[Expected], runner: OnnxRunner) -> dict[str, Range]:
    """Find the valid range of each input by running the ONNX model and watching its uses."""
    free = [port for port in expected if port.fixed is None]
    restricted = {*_DOMAINS, *_INDEXED, *_RECURRENT, "OneHot", "Pow"}
    has_restricted = any(node.op_type in restricted for node in runner.nodes)
    if not has_restricted and all(is_float(port.dtype) for port in free):
        return {}
    ranges: dict[str, Range] = {}
    for _ in range(len(free) + 1):
        known = dict(ranges)
        inputs = {port.name: _trial_value(port, ranges.get(port.name)) for port in expected}
        # A failed trial still records the use that made it fail. The real run reports other errors.
        with suppress(NoReferenceError):
            runner.run(inputs, _Tracer({port.name: inputs[port.name] for port in free}, ranges))
            break
        if ranges == known:
            break
    return ranges


def ranges_by_tosa_trial(
    expected: Sequence[Expected], runner: Runner, graph: Graph, recorded: Mapping[str, Range]
) -> dict[str, Range]:
    """Try a few sets of input ranges, and return the widest that gives defined, finite results."""
    free = [port for port in expected if port.fixed is None]
    fixed = {port.name: port.fixed for port in expected if port.fixed is not None}
    indices = _index_ranges(graph)
    wide = [port.name for port in free if port.dtype.kind in "iu" and port.dtype.itemsize > 2]
    small = dict.fromkeys([*wide, *indices], MASK)
    positive = {port.name: _POSITIVE for port in free if is_float(port.dtype)}
    ones = dict.fromkeys(small, (1.0, 1.0))
    for ranges in (indices, small | indices, small, indices | positive, ones, ones | positive):
        (sample,) = seeded_samples(free, within_recorded(free, ranges, recorded), {}, (), 0, 1)
        with suppress(UnpredictableError):
            outputs = runner.run(sample.arrays | fixed).values()
            if all(np.isfinite(output.astype(np.float64)).all() for output in outputs):
                return ranges
    return indices


def _index_ranges(graph: Graph) -> dict[str, Range]:
    """Return a range for each input from which the indices of a GATHER or SCATTER are computed.

    Only paths through integer operators count.
    """
    sources = {value: {value.name} for value in graph.main.inputs if not value.dtype.is_float}
    ranges: dict[str, Range] = {}
    for operator in graph.main.operators:
        operands = operator.inputs
        if operator.kind in ("GATHER", "SCATTER"):
            for name in sources.get(operands[1], ()):
                ranges[name] = min(ranges.get(name, (0.0, np.inf)), (0.0, operands[0].shape[1] - 1))
            operands = operands[:1]
        if names := {name for value in operands for name in sources.get(value, ())}:
            if operator.kind in ("RESCALE", "CONV2D", "MATMUL", "TABLE", "ARGMAX"):
                continue
            sources |= {value: names for value in operator.outputs if not value.dtype.is_float}
    return ranges


def _trial_value(port: Expected, within: Range | None) -> Array:
    if port.fixed is not None:
        return port.fixed
    return np.full(port.shape, np.clip(1, *within) if within else 1).astype(port.dtype)


class _Tracer:
    """Follows inputs through a run, by the identity of arrays, and narrows their ranges."""

    def __init__(self, inputs: Mapping[str, Array], ranges: dict[str, Range]) -> None:
        self._ranges = ranges
        self._integers = {name for name, x in inputs.items() if not is_float(x.dtype)}
        self._positions = {name for name in self._integers if inputs[name].size == 1}
        # Keep each array alive so that its id is not reused. True means that it holds the
        # input's own values, and False that it was computed from them.
        self._sources = {id(x): (x, {name: True}) for name, x in inputs.items()}

    def _of(self, value: Any) -> dict[str, bool]:
        return self._sources[id(value)][1] if id(value) in self._sources else {}

    def __call__(self, call: NodeCall) -> Callable[[list[Any]], None]:
        for operand, within in _operand_ranges(call):
            for name, is_direct in self._of(call.input(operand)).items():
                if is_direct and (within != MASK or name in self._integers):
                    self._narrow(name, within)
                elif call.op_type in (*_INDEXED, "Slice"):
                    # The trial gave it 1, so a step of it moves the index by at most the index.
                    index = max(1, int(call.inputs[operand].max(initial=0)))
                    most = max(1.0, within[1] // index) if name in self._positions else 1.0
                    self._narrow(name, (0.0, min(most, within[1])))
                elif call.domain:  # A count of tokens is the sum of a mask.
                    self._narrow(name, (min(1.0, within[0]), 1.0))
        return lambda results: self._follow(call, results)

    def _narrow(self, name: str, within: Range) -> None:
        low, high = self._ranges.get(name, within)
        if max(low, within[0]) <= min(high, within[1]):
            self._ranges[name] = max(low, within[0]), min(high, within[1])

    def _follow(self, call: NodeCall, results: list[Any]) -> None:
        moved = (
            call.inputs
            if call.op_type == "Concat"
            else call.inputs[: call.op_type in _DATA_MOVEMENT]
        )
        sources = {name: own for x in moved for name, own in self._of(x).items()}
        if call.op_type in _INDEX_ARITHMETIC:
            sources = {n: False for x in call.inputs for n in self._of(x) if n in self._integers}
        if call.op_type == "TopK":  # A packed sequence sorts its lengths with TopK.
            results = results[:1]
        for result in results if sources else ():
            self._sources[id(result)] = result, sources


def _operand_ranges(call: NodeCall) -> Iterator[tuple[int, Range]]:
    """Yield (index, range) for each operand that is valid, or meaningful, only within a range."""
    yield from _DOMAINS.get(call.op_type, {}).items()
    first, second = call.input(0), call.input(1)
    if not isinstance(first, np.ndarray):
        return
    yield from index_ranges(call)
    if call.op_type in _INDEXED and first.ndim and second is not None:
        yield 1, (0, _indexed_size(call) - 1)
    elif call.op_type == "OneHot" and second is not None:
        yield 0, (0, float(second.max()) - 1)
    elif call.op_type in _RECURRENT and first.ndim == 3:
        yield 4, (1, first.shape[1 if call.get("layout") else 0])
        bound = max(1, call.get("hidden_size", 1)) ** -0.5  # Larger weights make it chaotic.
        yield from ((operand, (-bound, bound)) for operand in (1, 2, 3, 7))
    elif call.op_type == "ReverseSequence" and first.ndim > 1:
        yield 1, (1, first.shape[call.get("time_axis", 0) % 2])
    elif call.op_type == "Pow":
        yield 1, (0.0, 3.0)
        if second is not None and (second.size > 1 or not second.item() >= 2 or second.item() % 1):
            yield 0, _POSITIVE
    elif call.op_type == "Cast" and call.get("to") == onnx.TensorProto.BOOL:
        yield 0, MASK
    elif call.op_type == "Sub" and first.size == 1 and is_float(first.dtype) and first.item() == 1:
        yield 1, MASK


def _indexed_size(call: NodeCall) -> int:
    data, indices = call.inputs[:2]
    if not call.op_type.endswith("ND"):
        return int(data.shape[call.get("axis", 0) % data.ndim])
    start = call.get("batch_dims", 0)
    return int(min(data.shape[start : start + sum(indices.shape[-1:])], default=1))
