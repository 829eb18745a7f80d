"""Draws the inputs on which firmware must give our executor's bytes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tosa_tools.ir.graph import Graph
from tosa_tools.runtime.executors import BuiltinExecutor
from tosa_tools.runtime.ports import Port, Signature
from tosa_tools.spec.types import Array, DType
from tosa_tools.support.errors import ExecutionError

Inputs = Mapping[str, Array]
Ranges = Mapping[str, tuple[int, int]]

# A small model gets more probes of each kind, since a wrong rounding shows in few of its elements.
_ELEMENTS_IN_ALL, _ELEMENTS_PER_OPERATOR, _MOST = 1 << 18, 1 << 10, 8
_LOOP_LIMIT = 1 << 12  # A random count must not keep a loop going for minutes.


@dataclass(frozen=True)
class Probe:
    """Is one run of a series, in which the variables go on from the run before."""

    inputs: Inputs
    outputs: Mapping[str, Array]


def draw_probes(graph: Graph, vector: Inputs) -> list[Probe]:
    """Return the test vector, and then inputs from the widest ranges that have a defined result."""
    executor, rng = BuiltinExecutor(graph), np.random.default_rng(0)
    ports, probes = Signature.of(graph).inputs, [Probe(vector, executor.run(vector))]
    work = sum(y.size + _ELEMENTS_PER_OPERATOR for op in graph.operators() for y in op.outputs)
    count = min(max(_ELEMENTS_IN_ALL // (work or 1), 1), _MOST)
    for draw in (_uniform, _extreme, _quiet):
        wanted = len(probes) + count
        for ranges in _narrowing_ranges(ports, vector):
            for _ in range(wanted - len(probes)):
                inputs = {x.name: _stored(x, draw(rng, x, *ranges[x.name])) for x in ports}
                try:
                    probes.append(Probe(inputs, executor.run(inputs, loop_limit=_LOOP_LIMIT)))
                except ExecutionError:
                    break
    return probes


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


def _narrowing_ranges(ports: list[Port], vector: Inputs) -> Iterator[Ranges]:
    """Narrow the inputs of 32 bits first. They can overflow a sum, or be indices."""
    full = {port.name: _full_range(port) for port in ports}
    wide = [port.name for port in ports if port.value.dtype is DType.INT32]
    for bits in range(31, 6, -4) if wide else [31]:
        yield full | {name: _within(full[name], (1 << bits) - 1) for name in wide}
    stored = {port.name: vector[port.name].view(port.stored_dtype) for port in ports}
    seen = {name: (int(x.min()), int(x.max())) for name, x in stored.items()}
    if wide:
        yield full | {name: seen[name] for name in wide}
    yield seen


def _within(ends: tuple[int, int], peak: int) -> tuple[int, int]:
    low, high = ends
    return min(max(low, -peak - 1), high), max(min(high, peak), low)
