"""Describes where tensors lie, and plans the arena."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, prod

import numpy as np

from tosa_tools.spec.types import Array, DType, Shape

ALIGNMENT = 8
Bounds = tuple[float, float]
UNBOUNDED: Bounds = -inf, inf


@dataclass(eq=False)
class Buffer:
    """Lies in the arena, unless it is constant or the caller's."""

    dtype: DType
    size: int
    data: Array | None = None
    port: str | None = None  # The caller's pointer to it.
    offset: int | None = None  # In the arena. An NPU's are fixed, and the others are planned.
    first: int = -1  # The times at which it is first and last used.
    last: int = -1
    bounds: Bounds = UNBOUNDED  # Of all that is ever stored in it.

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.numpy.itemsize

    @property
    def is_in_arena(self) -> bool:
        return self.data is None and self.port is None


def dense_strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape))


@dataclass(frozen=True)
class View:
    """Counts in elements. An axis of size 1 has the stride 0, so that equal views compare equal."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    start: int = 0

    @staticmethod
    def of(buffer: Buffer, shape: Shape) -> "View":
        return View(buffer, shape, dense_strides(shape))

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape)

    def broadcast(self, shape: Shape) -> "View":
        return replace(self, shape=shape)

    def transposed(self, perm: Sequence[int]) -> "View":
        shape, strides = (tuple(x[axis] for axis in perm) for x in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, starts: Sequence[int], shape: Shape) -> "View":
        start = self.start + sum(at * step for at, step in zip(starts, self.strides, strict=True))
        strides = tuple(step * (size > 1) for step, size in zip(self.strides, shape, strict=True))
        return View(self.buffer, shape, strides, start)

    def reversed(self, axis: int) -> "View":
        strides = tuple(-step if at == axis else step for at, step in enumerate(self.strides))
        start = self.start + (self.shape[axis] - 1) * self.strides[axis]
        return replace(self, strides=strides, start=start)

    def reshaped(self, shape: Shape) -> "View | None":
        """Return None if no strides give that order."""
        runs = [(size, steps[0]) for size, steps in merged_axes(self.shape, [self.strides])]
        strides, left, step = list[int](), 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, step = runs.pop()
            if left % size:
                return None
            strides.append(step * (size > 1))
            left, step = left // size, step * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))


def merged_axes(shape: Shape, strides: Sequence[Shape]) -> list[tuple[int, Shape]]:
    """Join the neighbouring axes that all views step through evenly. Each has a step for each."""
    found: list[tuple[int, Shape]] = []
    for axis, size in enumerate(shape):
        steps = tuple(each[axis] for each in strides)
        if size > 1 and found and found[-1][1] == tuple(step * size for step in steps):
            found[-1] = found[-1][0] * size, steps
        elif size > 1:
            found.append((size, steps))
    return found


def plan_arena(buffers: Sequence[Buffer]) -> int:
    """Give each buffer the lowest free offset, the largest first, and return the arena's size."""
    ordered = sorted(buffers, key=lambda x: (x.offset is None, -x.nbytes))
    firsts, lasts, starts, ends = np.zeros((4, len(ordered)), np.int64)
    for count, buffer in enumerate(ordered):
        size = buffer.nbytes + -buffer.nbytes % ALIGNMENT
        if buffer.offset is None:
            alive = np.flatnonzero(
                (firsts[:count] <= buffer.last) & (lasts[:count] >= buffer.first)
            )
            buffer.offset = 0
            for other in alive[np.argsort(starts[alive])]:
                if starts[other] >= buffer.offset + size:
                    break
                buffer.offset = max(buffer.offset, int(ends[other]))
        firsts[count], lasts[count] = buffer.first, buffer.last
        starts[count], ends[count] = buffer.offset, buffer.offset + size
    return int(ends.max(initial=0))
