"""Random integer TOSA graphs with sizes near the widths of the registers, or with cascades."""

from math import prod

import numpy as np

from tests.support import random_integer_graphs as small
from tests.support.integer_graphs import I8, I16, I32, I48, factor
from tosa_tools.ir.builder import constant, shape_constant, zero
from tosa_tools.spec.shapes import with_size


def near_power(g, *exponents):
    return max(1, 2 ** g.choose(*exponents) + g.choose(-1, 0, 0, 1))


def edge_shape(g):
    """One axis is long, and the others are short."""
    shape = [g.choose(1, 1, 2, 3) for _ in range(g.choose(1, 2, 3, 4, 4, 4))]
    long = near_power(g, 4, 5, 6, 7, 7, 8, 8, 10, 11, 12, 14, 15, 16, 16)
    shape[g.rng.integers(len(shape))] = long
    return shape if prod(shape) < 150_000 else [size if size == long else 1 for size in shape]


def image_shape(g):
    return 1, g.choose(9, 16, 23, 32, 47), g.choose(5, 8, 17, 32), g.choose(1, 3, 8, 16, 17, 40)


def _weights(g, shape):
    """Vela has other encodings for weights that are sparse or have few values."""
    weights = g.data(I8, shape)
    if (kind := g.choose(None, None, "few", "pruned", "sparse")) == "few":
        return g.rng.choice(g.data(I8, g.choose(2, 4, 16)), shape)
    if kind == "pruned":
        return weights * (g.rng.random(shape) < g.choose(0.05, 0.3))
    return weights.clip(-127) * (np.arange(shape[-1]) % 4 // 2 == 0) if kind else weights


def _filtered(g, x, kernel, window):
    kind, depth = g.choose("CONV2D", "CONV2D", "DEPTHWISE_CONV2D"), x.shape[3]
    channels = g.choose(1, 3, 8, 16, 17, 33, 130) if kind == "CONV2D" else depth
    shape = (channels, *kernel, depth) if kind == "CONV2D" else (*kernel, depth, 1)
    if prod(shape) > 1 << 17 or prod(shape) * prod(x.shape[:3]) > 1 << 26:
        return x
    weights, summed = _weights(g, shape).astype(np.int8), I48 if x.dtype is I16 else I32
    operands = constant(weights, I8), constant(g.rng.integers(-999, 999, channels), summed)
    points = constant([g.point(x.dtype)], x.dtype), zero(I8)
    y = g.emit(kind, x, *operands, *points, acc_type=summed, **window)
    spread = np.sqrt(np.square(weights, dtype=float).sum() / channels) + 1
    (multiplier,), shifts = factor(0.7 / spread, 15 if summed is I48 else 31)
    count = g.choose(1, channels)
    multipliers = multiplier - g.rng.integers(0, 999, count)
    return g.rescale(y, x.dtype, multipliers, shifts * count, (0, g.point(x.dtype)))


def _fitted(g, x, spans, strides, before):
    pad = []
    for size, span, step, first in zip(x.shape[1:3], spans, strides, before, strict=True):
        last = g.choose(0, first, span - 1)
        pad += [first, last + (span - size - first - last) % step]
    return {"stride": tuple(strides), "pad": tuple(pad)}


def convolution(g, x):
    x, kernel = g.image(x), [g.choose(1, 1, 2, 3, 3, 5, 9) for _ in "hw"]
    gaps, strides = ([g.choose(1, 1, 1, 2, 3) for _ in "hw"] for _ in range(2))
    spans = [(side - 1) * gap + 1 for side, gap in zip(kernel, gaps, strict=True)]
    window = _fitted(g, x, spans, strides, [g.choose(0, span // 2, span - 1) for span in spans])
    return _filtered(g, x, kernel, window | {"dilation": tuple(gaps)})


def _long_window(g, x):
    axis = int(x.shape[2] >= x.shape[1])
    kernel = with_size((1, 1), axis, near_power(g, 3, 4, 6, 7, 8))
    strides = with_size((1, 1), axis, g.choose(1, 1, 2, 3, 4))
    before = with_size((0, 0), axis, g.choose(0, kernel[axis] // 2, kernel[axis] - 1))
    return kernel, _fitted(g, x, kernel, strides, before)


def long_convolution(g, x):
    kernel, window = _long_window(g, x := g.image(x))
    return _filtered(g, x, kernel, window | {"dilation": (1, 1)})


def long_pool(g, x):
    kernel, window = _long_window(g, x := g.image(x))
    return g.pooled(x, g.choose("MAX_POOL2D", "AVG_POOL2D"), kernel=kernel, **window)


def long_pad(g, x):
    side = int(g.rng.integers(2 * x.rank))
    return g.padded(x, with_size((0,) * 2 * x.rank, side, near_power(g, 4, 7, 8)), g.choose(0, 5))


def lookup(g, x):
    batches, depth = g.choose(1, x.shape[0]), x.shape[-1] if x.rank > 2 else 1
    x = g.reshape(x, (batches, x.size // batches // depth, depth))
    rows = min(g.choose(1, 5, near_power(g, 4, 8, 16)), (1 << 20) // x.shape[0])
    return g.emit("GATHER", x, constant(g.rng.integers(x.shape[1], size=(x.shape[0], rows)), I32))


def resize(g, x):
    x, times = g.image(x), g.choose(2, 2, 4)
    settings = g.choose(
        ((2 * times, 2) * 2, (1 - times,) * 2, (times - 1,) * 2),
        ((times, 1) * 2, (0, 0), (0, 0)),
        ((times, 1) * 2, (0, 0), (times - 1,) * 2),
    )
    mode = g.choose("NEAREST", "BILINEAR")
    y = g.emit("RESIZE", x, *map(shape_constant, settings), mode=mode)
    return y if mode == "NEAREST" else g.scaled(y, x.dtype, settings[0][0] ** -2)


EDGE_STEPS = [*small.STEPS, *[long_convolution, long_pool, long_pad, lookup, small.reorder] * 3]
IMAGE_STEPS = [*[convolution] * 6, small.pool, small.pool, resize, small.scaled_sum, small.product]
IMAGE_STEPS += [
    small.table,
    small.clamp,
    small.slicing,
    small.joining,
    small.rescale,
    small.reorder,
]


def edge_graph(seed):
    return small.random_integer_graph(seed, 3, EDGE_STEPS, edge_shape, 300_000)


def image_graph(seed):
    return small.random_integer_graph(seed, 6, IMAGE_STEPS, image_shape, 60_000)
