"""Rewrites RESIZE for an NPU that can only enlarge the height and width by a few fixed factors."""

from itertools import compress

import numpy as np

from tosa_tools.devices.ethos_u.legalize.movement import cut, join, take
from tosa_tools.devices.ethos_u.npus import Npu
from tosa_tools.ir.builder import constant, shape_constant, zero
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import Operator, Value
from tosa_tools.spec.operators.tensor import RESIZE_MAX_SIZE
from tosa_tools.spec.shapes import with_size
from tosa_tools.spec.types import Array, DType

_MOST_PHASES = 8


def _places(operator: Operator, axis: int) -> Array:
    """Return the input coordinate of each output element along an axis."""
    scale, offset = operator.setting(1), operator.setting(2)
    unit, step = scale[2 * axis - 2 : 2 * axis]
    places = (np.arange(operator.output.shape[axis]) * step + offset[axis - 1]) / unit
    return np.asarray(places.clip(0, operator.inputs[0].shape[axis] - 1))


def _nearest(places: Array) -> Array:
    return np.asarray(np.floor(places + 0.5), int)


def _repeats(operator: Operator, times: int) -> bool:
    """Return whether the RESIZE turns each pixel into a square of `times` by `times`."""
    sizes = operator.inputs[0].shape
    return all(
        np.array_equal(_nearest(_places(operator, axis)), np.arange(sizes[axis]).repeat(times))
        for axis in (1, 2)
    )


def _enlarge(editor: Editor, operator: Operator, times: int) -> Value:
    """Emit a RESIZE that enlarges by `times`, with centred pixels.

    The images of a batch are stacked into one, which is safe because no two rows mix.
    """
    x = operator.inputs[0]
    stacked = editor.reshape(x, (1, x.shape[0] * x.shape[1], *x.shape[2:]))
    settings = (2 * times, 2) * 2, (1 - times,) * 2, (times - 1,) * 2
    result = editor.copy(operator, stacked, *map(shape_constant, settings))
    return editor.reshape(result, operator.output.shape)


def _interpolate(editor: Editor, x: Value, axis: int, places: Array) -> Value:
    before = np.floor(places).astype(int)
    first, shares = take(editor, x, axis, before.tolist()), places - before
    if not shares.any():
        return first
    second = take(editor, x, axis, np.minimum(before + 1, x.shape[axis] - 1).tolist())
    share = constant(shares.reshape(with_size((1,) * x.rank, axis, -1)), x.dtype)
    return editor.emit("ADD", first, editor.multiply(editor.emit("SUB", second, first), share))


def _phases(operator: Operator, axis: int) -> Array | None:
    """Return the shares of a pixel and its two neighbours in each result that it grows into."""
    size, places = operator.inputs[0].shape[axis], _places(operator, axis)
    (unit, step), offset = (
        operator.setting(1)[2 * axis - 2 : 2 * axis],
        operator.setting(2)[axis - 1],
    )
    times = unit // step
    if unit % step or len(places) != times * size or times > _MOST_PHASES:
        return None
    first = (np.arange(times) * step + offset) / unit
    shares = 1 - np.abs(first[:, None] - np.arange(-1, 2))
    return shares.clip(0) if np.abs(first).max() <= 1 else None


def _with_edges(editor: Editor, x: Value, axis: int, shares: Array) -> tuple[Value, Array]:
    """Repeat the first and the last pixel where they are read, and drop the taps that are not."""
    first, last = (cut(editor, x, axis, at, 1) for at in (0, x.shape[axis] - 1))
    is_read = shares.any(0) | [False, True, False]
    return join(editor, [*compress((first, x, last), is_read)], axis), shares[:, is_read]


def _by_filters(editor: Editor, operator: Operator, rows: Array, columns: Array) -> Value:
    """Interpolate with one filter for each row of results in a pixel. It rounds only once."""
    x, rows = _with_edges(editor, operator.inputs[0], 1, rows)
    x, columns = _with_edges(editor, x, 2, columns)
    channels, none = x.shape[3], zero(x.dtype)
    x, parts = join(editor, [x] * len(columns), 3), []
    window = {"pad": (0,) * 4, "stride": (1, 1), "dilation": (1, 1), "acc_type": DType.FP32}
    for shares in rows:
        (taps,) = shares.nonzero()
        weights = np.multiply.outer(shares[taps], columns.T).repeat(channels, 2)[..., None]
        source = cut(editor, x, 1, taps[0], operator.inputs[0].shape[1] + len(taps) - 1)
        operands = source, constant(weights, x.dtype), none, none, none
        parts.append(editor.emit("DEPTHWISE_CONV2D", *operands, dtype=x.dtype, **window))
    return editor.reshape(join(editor, parts, 2), operator.output.shape)


def simplify_resize(npu: Npu, editor: Editor, operator: Operator) -> Value | None:
    if operator.kind != "RESIZE" or npu.enlargements is None:
        return None
    x, sizes = operator.inputs[0], operator.output.shape
    is_nearest = operator.attributes["mode"] == "NEAREST"
    if not (is_nearest or x.dtype.is_float):
        return None
    times = sizes[1] // x.shape[1]
    fits = sizes[0] * sizes[1] <= RESIZE_MAX_SIZE
    if is_nearest and fits and times in npu.enlargements and _repeats(operator, times):
        return _enlarge(editor, operator, times)
    rows, columns = (None if is_nearest else _phases(operator, axis) for axis in (1, 2))
    if rows is not None and columns is not None:
        return _by_filters(editor, operator, rows, columns)
    # The axis that grows less comes first, which keeps the intermediate tensor small.
    for axis in sorted((1, 2), key=lambda at: sizes[at] / operator.inputs[0].shape[at]):
        places = _places(operator, axis)
        x = _interpolate(editor, x, axis, _nearest(places) if is_nearest else places)
    return x
