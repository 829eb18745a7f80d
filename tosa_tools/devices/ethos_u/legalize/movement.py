"""Picks elements at known positions, with only the operators that every NPU has.

These functions work on the values of the working graph. `frontend/tensors/movement.py` has the
equivalents for ONNX's tensors, which may be empty, unsigned or of any rank.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from tosa_tools.ir.budget import check_allocation, turns
from tosa_tools.ir.builder import Builder, constant, shape_constant, zero
from tosa_tools.ir.graph import Value
from tosa_tools.spec.profiles import LEVEL_8K
from tosa_tools.spec.shapes import sizes_around, with_size
from tosa_tools.spec.types import Array, Shape


def known(value: Value) -> Array | None:
    """Return the data of a constant, or None, looking through TILE, RESHAPE and TRANSPOSE.

    Some constants are tiled at run time to keep the file small.
    """
    moved = value.made_by("TILE", "RESHAPE", "TRANSPOSE")
    if moved is None or (data := known(moved.inputs[0])) is None:
        return value.data
    if moved.kind == "TILE":
        check_allocation(value.shape, data.itemsize)
        return np.tile(data, [a // b for a, b in zip(value.shape, data.shape, strict=True)])
    is_reshape = moved.kind == "RESHAPE"
    return data.reshape(value.shape) if is_reshape else data.transpose(moved.attributes["perms"])


def spans(size: int, most: int) -> Iterator[tuple[int, int]]:
    """Divide an axis into parts of at most `most` elements, and yield each start and size."""
    return ((start, min(most, size - start)) for start in turns(range(0, size, most)))


def cut(builder: Builder, x: Value, axis: int, start: int, size: int) -> Value:
    """Slice `size` elements from `start` along one axis."""
    if size == x.shape[axis]:
        return x
    if x.data is not None:
        return constant(x.data.take(range(start, start + size), axis), x.dtype)
    starts, sizes = with_size((0,) * x.rank, axis, start), with_size(x.shape, axis, size)
    return builder.emit("SLICE", x, shape_constant(starts), shape_constant(sizes))


def pad(builder: Builder, x: Value, amounts: Sequence[int], fill: Value) -> Value:
    """Pad `x` with `fill`.

    `amounts` is flat, as for TOSA's PAD, and may leave out the last axes.
    """
    padding = shape_constant([*amounts, *(0,) * (2 * x.rank - len(amounts))])
    return builder.emit("PAD", x, padding, fill) if any(amounts) else x


def join(builder: Builder, parts: Sequence[Value], axis: int) -> Value:
    if len(parts) > (most := LEVEL_8K.tensor_list):
        groups = [join(builder, parts[i : i + most], axis) for i in range(0, len(parts), most)]
        return join(builder, groups, axis)
    return builder.emit("CONCAT", *parts, axis=axis) if len(parts) > 1 else parts[0]


def swap_middle(builder: Builder, x: Value, shape: Shape) -> Value:
    """Reshape `x` to this four-dimensional shape, and swap the middle two axes."""
    return builder.transpose(builder.reshape(x, shape), (0, 2, 1, 3))


def every_nth(builder: Builder, x: Value, axis: int, picked: range) -> Value:
    """Take a strided slice, by reshaping the axis into rows of one step and keeping one column."""
    if picked.step == 1 or len(picked) == 1:
        return cut(builder, x, axis, picked.start, len(picked))
    span = len(picked) * picked.step
    first = max(0, min(picked.start, x.shape[axis] - span))
    rows = cut(builder, x, axis, first, min(span, x.shape[axis]))
    rows = pad(builder, rows, (*(0, 0) * axis, 0, span - rows.shape[axis]), zero(x.dtype))
    outer, _, inner = sizes_around(x.shape, axis)
    rows = builder.reshape(rows, (outer * len(picked), picked.step, inner))
    column = cut(builder, rows, 1, picked.start - first, 1)
    return builder.reshape(column, with_size(x.shape, axis, len(picked)))


def _repeat(builder: Builder, x: Value, axis: int, times: int) -> Value:
    if times == 1:
        return x
    outer, size, inner = sizes_around(x.shape, axis)
    rows = builder.reshape(x, (outer * size, 1, inner))
    tiled = builder.emit("TILE", rows, shape_constant((1, times, 1)))
    return builder.reshape(tiled, with_size(x.shape, axis, size * times))


def _runs(indices: list[int], times: int) -> list[range]:
    """Return the slices that pick these indices, once each element is repeated `times` times."""
    runs: list[range] = []
    for index, equals in groupby(indices):
        wanted, end = len(list(equals)), (index + 1) * times
        while wanted:
            size = min(wanted, times)
            if runs and runs[-1].stop == end - times:
                runs[-1] = range(runs[-1].start, runs[-1].stop + size)
            else:
                runs.append(range(end - size, end))
            wanted -= size
    return runs


def _fewest_runs(indices: list[int]) -> tuple[int, list[range]]:
    """Choose how often to repeat each element first, and return that count with the slices."""
    usual = int(np.median([len(list(equals)) for _, equals in groupby(indices)]))
    choices = [(times, _runs(indices, times)) for times in {1, usual}]
    return min(choices, key=lambda choice: choice[0] + len(choice[1]))


def _as_range(indices: list[int]) -> range | None:
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    picked = range(indices[0], indices[-1] + 1, max(step, 1))
    return picked if list(picked) == indices else None


def slices_needed(indices: list[int]) -> int:
    return 1 if _as_range(indices) else len(_fewest_runs(indices)[1])


def take(builder: Builder, x: Value, axis: int, indices: list[int]) -> Value:
    """Gather constant indices along an axis as `numpy.take` does, by slicing and concatenating."""
    if picked := _as_range(indices):
        return every_nth(builder, x, axis, picked)
    times, runs = _fewest_runs(indices)
    x = _repeat(builder, x, axis, times)
    parts = {run: cut(builder, x, axis, run.start, len(run)) for run in dict.fromkeys(runs)}
    return join(builder, [parts[run] for run in runs], axis)
