"""Implements the data layout operators, GATHER and SCATTER."""

import numpy as np

from tosa_tools.executor.kernels.common import integers, require_within
from tosa_tools.executor.kernels.registry import Kernel, kernel, no_scratch, unpredictable
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array


@kernel("IDENTITY", scratch=no_scratch)
def _identity(operator: Operator) -> Kernel:
    return lambda x: x


@kernel("RESHAPE", scratch=no_scratch)
def _reshape(operator: Operator) -> Kernel:
    shape = operator.output.shape
    return lambda x: x.reshape(shape)


@kernel("TRANSPOSE", scratch=no_scratch)
def _transpose(operator: Operator) -> Kernel:
    perms = operator.attributes["perms"]
    return lambda x: x.transpose(perms)


@kernel("REVERSE", scratch=no_scratch)
def _reverse(operator: Operator) -> Kernel:
    index = (*(slice(None),) * operator.attributes["axis"], slice(None, None, -1))
    return lambda x: x[index]


def _box(starts: list[int], sizes: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


@kernel("SLICE", scratch=no_scratch)
def _slice(operator: Operator) -> Kernel:
    box = _box(integers(operator, 1), operator.output.shape)
    # A view would keep its whole source alive, unseen by the memory limit.
    return lambda x: x[box].copy()


@kernel("PAD", scratch=no_scratch)
def _pad(operator: Operator) -> Kernel:
    box = _box(integers(operator, 1)[::2], operator.inputs[0].shape)
    shape, filler = operator.output.shape, operator.setting(2).reshape(())

    def run(x: Array) -> Array:
        out = np.full(shape, filler)
        out[box] = x
        return out

    return run


@kernel("TILE", scratch=lambda operator: operator.output.dtype.byte_size(operator.output.size))
def _tile(operator: Operator) -> Kernel:
    multiples = integers(operator, 1)
    return lambda x: np.tile(x, multiples)


@kernel("CONCAT", scratch=no_scratch)
def _concat(operator: Operator) -> Kernel:
    axis = operator.attributes["axis"]
    return lambda *parts: np.concatenate(parts, axis)


def _rows(values: Array, indices: Array) -> tuple[Array, Array]:
    require_within(indices, 0, values.shape[1] - 1, "an index")
    return np.arange(len(indices))[:, None], indices


def _index_scratch(operator: Operator) -> int:
    return 16 * operator.inputs[1].size


@kernel("GATHER", scratch=_index_scratch)
def _gather(operator: Operator) -> Kernel:
    return lambda values, indices: values[_rows(values, indices)]


@kernel("SCATTER", scratch=_index_scratch)
def _scatter(operator: Operator) -> Kernel:
    def run(values: Array, indices: Array, updates: Array) -> Array:
        rows, ordered = _rows(values, indices), np.sort(indices, 1)
        if (repeated := ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]]).size:
            raise unpredictable(f"index {repeated[0]} is written more than once")
        out = values.copy()
        out[rows] = updates
        return out

    return run
