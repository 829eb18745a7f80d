"""Draws the inputs on which firmware must give our executor's bytes."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tosa_tools.executor.plan import Watch
from tosa_tools.ir.graph import Graph, Operator, Value
from tosa_tools.runtime.executors import BuiltinExecutor
from tosa_tools.runtime.ports import Port, Signature
from tosa_tools.spec.types import Array, DType
from tosa_tools.support.errors import ExecutionError

Inputs = Mapping[str, Array]
Ranges = dict[str, tuple[int, int]]

# A small model gets more probes of each kind, since a wrong rounding shows in few of its elements.
_ELEMENTS_IN_ALL, _ELEMENTS_PER_OPERATOR, _MOST = 1 << 18, 1 << 10, 8
_WRAPPING: dict[str, np.ufunc] = {"MUL": np.multiply, "LOGICAL_LEFT_SHIFT": np.left_shift}
_LOOP_LIMIT = 1 << 12  # A random count must not keep a loop going for minutes.


@dataclass(frozen=True)
class Probe:
    """Is one run of a series, in which the variables go on from the run before."""

    inputs: Inputs
    outputs: Mapping[str, Array]


def draw_probes(graph: Graph, vector: Inputs) -> tuple[list[Probe], Ranges]:
    """Return the test vector, and then inputs from the widest ranges that have a defined result.

    The ranges that come with them are those of the inputs that had to be narrowed.
    """
    executor, rng = BuiltinExecutor(graph), np.random.default_rng(0)
    ports, probes = Signature.of(graph).inputs, [Probe(vector, executor.run(vector))]
    work = sum(y.size + _ELEMENTS_PER_OPERATOR for op in graph.operators() for y in op.outputs)
    count = min(max(_ELEMENTS_IN_ALL // (work or 1), 1), _MOST)
    full = {port.name: _full_range(port) for port in ports}
    for ranges, may_wrap in _narrowing_ranges(ports, full, vector):
        # After an error, narrower ranges take over from the same draw.
        with suppress(ExecutionError):
            for draw in ((_uniform, _extreme, _quiet) * count)[len(probes) - 1 :]:
                inputs = {x.name: _stored(x, draw(rng, x, *ranges[x.name])) for x in ports}
                watch = None if may_wrap else _refusing_wraps(graph, inputs)
                outputs = executor.run(inputs, loop_limit=_LOOP_LIMIT, watch=watch)
                probes.append(Probe(inputs, outputs))
            break
    return probes, {name: ends for name, ends in ranges.items() if ends != full[name]}


def _refusing_wraps(graph: Graph, inputs: Inputs) -> Watch:
    """TOSA keeps the low 32 bits of a product or a shift. What the NPU keeps is unknown."""
    wrapping = {op.output: op for op in graph.main.operators if _may_wrap(op)}
    operands = {x for operator in wrapping.values() for x in operator.data_inputs}
    known = {x: inputs[x.name] for x in graph.main.inputs}

    def watch(y: Value, array: Array) -> None:
        if y in operands:
            known[y] = array
        if operator := wrapping.get(y):
            a, b = (known[x] if x.data is None else x.data for x in operator.data_inputs)
            if np.any(_WRAPPING[operator.kind](a, b, dtype=np.int64) != array):
                raise ExecutionError(f"a {operator.kind} overflows")

    return watch


def _may_wrap(operator: Operator) -> bool:
    if operator.kind not in _WRAPPING or operator.inputs[0].dtype is not DType.INT32:
        return False
    return operator.kind != "MUL" or not operator.setting(2).any()


def _uniform(rng: np.random.Generator, port: Port, low: int, high: int) -> Array:
    return rng.integers(low, high, port.shape, endpoint=True)


def _extreme(rng: np.random.Generator, port: Port, low: int, high: int) -> Array:
    return np.where(rng.random(port.shape) < rng.random(), low, high)


def _quiet(rng: np.random.Generator, port: Port, low: int, high: int) -> Array:
    """Stay near zero, since loud inputs can saturate every output."""
    values = rng.normal(port.zero_point or 0, (high - low) / 16, port.shape)
    return np.asarray(np.rint(values).clip(low, high), np.int64)


def _stored(port: Port, values: Array) -> Array:
    return np.asarray(values).astype(port.stored_dtype).view(port.value.dtype.numpy)


def _full_range(port: Port) -> tuple[int, int]:
    if port.value.dtype is DType.BOOL:
        return 0, 1
    limits = np.iinfo(port.stored_dtype)
    low, high = port.range if port.range and not port.params else (limits.min, limits.max)
    return max(low, limits.min), min(high, limits.max)


def _narrowing_ranges(
    ports: list[Port], full: Ranges, vector: Inputs
) -> Iterator[tuple[Ranges, bool]]:
    """Yield ranges, each with whether the graph may wrap on them.

    Inputs of 32 bits narrow first, since they can overflow or be indices. No other input narrows
    to avoid a wrap: the firmware must then be right on it.
    """
    wide = [port.name for port in ports if port.value.dtype is DType.INT32]
    for bits in range(31, 6, -4) if wide else ():
        yield full | {name: _within(full[name], (1 << bits) - 1) for name in wide}, False
    stored = {port.name: vector[port.name].view(port.stored_dtype) for port in ports}
    seen = {name: (int(x.min()), int(x.max())) for name, x in stored.items()}
    yield full | {name: seen[name] for name in wide}, True
    yield seen, True


def _within(ends: tuple[int, int], peak: int) -> tuple[int, int]:
    low, high = ends
    return min(max(low, -peak - 1), high), max(min(high, peak), low)
