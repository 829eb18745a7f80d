"""Carries a gradient back through one float operator.

The gradients only rank nodes by their sensitivity. Rounding counts as the identity, and a RESIZE
as a copy of the nearest element.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np

from tosa_tools.executor.kernels.pooling import window_extents
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array, Shape

# Takes the operator, its inputs, its result and the result's gradient. Returns the gradients of the
# leading inputs, with None where there is none. They may still have the result's broadcast shape.
Gradient = Callable[[Operator, Sequence[Array], Array, Array], Sequence[Array | None]]
_GRADIENTS: dict[str, Gradient] = {}

_DERIVATIVES: dict[str, Callable[[Array, Array], Array | float]] = {
    **dict.fromkeys(("CAST", "FLOOR", "CEIL", "IDENTITY", "QUANTIZE", "DEQUANTIZE"), lambda *_: 1),
    "NEGATE": lambda *_: -1,
    "ABS": lambda x, _: np.sign(x),
    "CLAMP": lambda x, y: x == y,
    "EXP": lambda _, y: y,
    "LOG": lambda x, _: 1 / x,
    "RECIPROCAL": lambda _, y: -y * y,
    "RSQRT": lambda x, y: -0.5 * y / x,
    "TANH": lambda _, y: 1 - y * y,
    "SIGMOID": lambda _, y: y * (1 - y),
    "ERF": lambda x, _: 2 / np.sqrt(np.pi) * np.exp(-x * x),
    "SIN": lambda x, _: np.cos(x),
    "COS": lambda x, _: -np.sin(x),
    "REDUCE_SUM": lambda x, _: np.ones_like(x),
    "REDUCE_MAX": lambda x, y: x == y,
    "REDUCE_MIN": lambda x, y: x == y,
    "REDUCE_PRODUCT": lambda x, y: y / x,
}


def input_gradients(
    operator: Operator, inputs: Sequence[Array], result: Array, gradient: Array
) -> Iterator[tuple[int, Array]]:
    """Yield the position and the gradient of each run-time input that has one."""
    found: Sequence[Array | None] = ()
    if derivative := _DERIVATIVES.get(operator.kind):
        found = [gradient * derivative(inputs[0], result)]
    elif operator.kind in _GRADIENTS:
        found = _GRADIENTS[operator.kind](operator, inputs, result, gradient)
    for position, (value, each) in enumerate(zip(operator.inputs, found, strict=False)):
        if each is not None and value.data is None:
            summed = _summed_to(np.asarray(each, np.float32), value.shape)
            # A pole's infinite slope says nothing about the values beside it.
            is_finite = np.isfinite(summed.sum())
            yield position, summed if is_finite else np.nan_to_num(summed, posinf=0, neginf=0)


def _summed_to(gradient: Array, shape: Shape) -> Array:
    axes = tuple(axis for axis, size in enumerate(shape) if size < gradient.shape[axis])
    return np.asarray(gradient.sum(axes, keepdims=True)) if axes else gradient


def _gradient(*kinds: str) -> Callable[[Gradient], Gradient]:
    def register(function: Gradient) -> Gradient:
        _GRADIENTS.update(dict.fromkeys(kinds, function))
        return function

    return register


_GRADIENTS |= {
    "ADD": lambda _, x, y, g: [g, g],
    "SUB": lambda _, x, y, g: [g, -g],
    "MUL": lambda _, x, y, g: [g * x[1], g * x[0]],
    "POW": lambda _, x, y, g: [g * x[1] * y / x[0], g * y * np.log(x[0])],
    "MAXIMUM": lambda _, x, y, g: [g * (x[0] == y), g * (x[0] != y)],
    "MINIMUM": lambda _, x, y, g: [g * (x[0] == y), g * (x[0] != y)],
    "SELECT": lambda _, x, y, g: [None, g * x[0], g * ~x[0]],
    "MATMUL": lambda _, x, y, g: [g @ x[1].mT, x[0].mT @ g],
    "RESHAPE": lambda _, x, y, g: [g.reshape(x[0].shape)],
    "TRANSPOSE": lambda op, x, y, g: [g.transpose(np.argsort(op.attributes["perms"]))],
    "REVERSE": lambda op, x, y, g: [np.flip(g, op.attributes["axis"])],
    "PAD": lambda _, x, y, g: [g[_box(x[1][::2], x[0].shape)]],
    "SCATTER": lambda _, x, y, g: [g, None, np.take_along_axis(g, x[1][..., None], 1)],
}


def _box(starts: Sequence[int] | Array, sizes: Shape) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


@_gradient("SLICE")
def _slice(_: Operator, x: Sequence[Array], y: Array, g: Array) -> list[Array]:
    whole = np.zeros(x[0].shape, np.float32)
    whole[_box(x[1], y.shape)] = g
    return [whole]


@_gradient("CONCAT")
def _concat(operator: Operator, x: Sequence[Array], _: Array, g: Array) -> list[Array]:
    axis = operator.attributes["axis"]
    return np.split(g, np.cumsum([part.shape[axis] for part in x[:-1]]), axis)


@_gradient("TILE")
def _tile(_: Operator, x: Sequence[Array], y: Array, g: Array) -> list[Array]:
    pairs = [
        n for whole, size in zip(y.shape, x[0].shape, strict=True) for n in (whole // size, size)
    ]
    return [g.reshape(pairs).sum(tuple(range(0, len(pairs), 2)))]


@_gradient("GATHER")
def _gather(operator: Operator, x: Sequence[Array], _: Array, g: Array) -> list[Array]:
    if operator.inputs[0].data is not None:
        return []
    whole = np.zeros(x[0].shape, np.float32)
    np.add.at(whole, (np.arange(len(whole))[:, None], x[1]), g)
    return [whole]


@_gradient("RESIZE")
def _resize(_: Operator, x: Sequence[Array], y: Array, g: Array) -> list[Array]:
    for axis in (1, 2):
        size, count = x[0].shape[axis], y.shape[axis]
        picks = np.eye(size, dtype=np.float32)[np.arange(count) * size // count]
        g = np.moveaxis(np.moveaxis(g, axis, -1) @ picks, -1, axis)
    return [g]


def _taps(
    operator: Operator, kernel: Shape, sizes: Shape
) -> Iterator[tuple[Shape, tuple[slice, ...]]]:
    """Yield each position of the kernel, and the elements that it meets, `sizes` of them."""
    strides = operator.attributes["stride"]
    dilations = operator.attributes.get("dilation", (1,) * len(kernel))
    for tap in product(*map(range, kernel)):
        axes = zip(tap, dilations, strides, sizes, strict=True)
        yield tap, (slice(None), *(slice(i * d, i * d + (n - 1) * s + 1, s) for i, d, s, n in axes))


def _padded(operator: Operator, x: Array, fill: float = 0) -> tuple[Array, tuple[slice, ...]]:
    """Return the padded input, and where in it the input lies."""
    amounts = np.reshape([0, 0, *operator.attributes["pad"], 0, 0], (-1, 2))
    return np.pad(x, amounts, constant_values=fill), _box(amounts[:, 0], x.shape)


@_gradient("CONV2D", "CONV3D", "DEPTHWISE_CONV2D")
def _convolution(operator: Operator, x: Sequence[Array], y: Array, g: Array) -> list[Array]:
    (whole, inside), weights = _padded(operator, np.zeros(x[0].shape, np.float32)), x[1]
    if operator.kind == "DEPTHWISE_CONV2D":
        by_channel = g.reshape(*g.shape[:3], *weights.shape[2:])
        for tap, met in _taps(operator, weights.shape[:2], y.shape[1:-1]):
            whole[met] += np.einsum("nhwcm,cm->nhwc", by_channel, weights[tap])
    else:
        rows = g.reshape(-1, g.shape[-1])
        for tap, met in _taps(operator, weights.shape[1:-1], y.shape[1:-1]):
            whole[met] += (rows @ weights[:, *tap]).reshape(*g.shape[:-1], -1)
    return [whole[inside]]


@_gradient("TRANSPOSE_CONV2D")
def _transposed(operator: Operator, x: Sequence[Array], _: Array, g: Array) -> list[Array]:
    added = np.reshape([0, 0, *operator.attributes["out_pad"], 0, 0], (-1, 2))
    kept = g[_box(added[:, 0].clip(0), tuple(g.shape - added.clip(0).sum(1)))]
    whole, weights = np.pad(kept, (-added).clip(0)), x[1]
    taps = _taps(operator, weights.shape[1:3], x[0].shape[1:3])
    return [np.sum([whole[met] @ weights[:, *tap] for tap, met in taps], 0)]


@_gradient("AVG_POOL2D", "MAX_POOL2D")
def _pool(operator: Operator, x: Sequence[Array], y: Array, g: Array) -> list[Array]:
    source, inside = _padded(operator, x[0], -np.inf)
    whole, is_average = np.zeros(source.shape, np.float32), operator.kind == "AVG_POOL2D"
    if is_average:
        counts = (ends - starts for starts, ends in (window_extents(operator, a) for a in (1, 2)))
        g = g / np.outer(*counts)[:, :, None]
        if y.shape[1:3] == (1, 1):
            return [np.broadcast_to(g, x[0].shape)]
    for _, met in _taps(operator, operator.attributes["kernel"], y.shape[1:3]):
        taken = g if is_average else g * (source[met] == y)
        whole[met] += taken
        g = g if is_average else g - taken  # Of several equal values, only the first counts.
    return [whole[inside]]
